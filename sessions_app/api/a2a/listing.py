"""A2A's method for listing a sender's tasks, a page at a time, with the latest status first."""

from datetime import UTC
from typing import Any

from a2a import types as pb
from a2a.utils.errors import InvalidParamsError
from django.db.models import Q

from sdk_bridge.a2a import requests, tasks, wire
from sdk_bridge.a2a.versions import Version
from sessions_app.api.pagination import read_cursor, write_cursor
from sessions_app.features.remote import reports
from sessions_app.features.remote.inbound import Sender

PAGE_SIZE, MAX_PAGE_SIZE = 50, 100
PHASES = {state: phase for phase, state in tasks.STATES.items()}


def list_tasks(sender: Sender, params: pb.ListTasksRequest) -> dict[str, Any]:
    size = params.page_size if params.HasField("page_size") else PAGE_SIZE
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise InvalidParamsError(f"pageSize must be from 1 to {MAX_PAGE_SIZE}.")
    history_length, rows = requests.history_length(params, default=0), _matching(sender, params)
    page = list(rows.filter(_after(params.page_token))[: size + 1])
    listed = [wire.write(tasks.task_of(each), Version.V1_0) for each in reports.reports_of(page[:size], history_length)]
    for task in listed:
        artifacts = task.pop("artifacts", [])
        if params.include_artifacts:
            task["artifacts"] = artifacts
    following = write_cursor(page[size - 1].status_at, page[size - 1].id) if page[size:] else ""
    return {"tasks": listed, "nextPageToken": following, "pageSize": size, "totalSize": rows.count()}


def _matching(sender: Sender, params: pb.ListTasksRequest) -> Any:
    turns = sender.turns()
    if params.context_id:
        turns = turns.filter(session=session) if (session := sender.session_named(params.context_id)) else turns.none()
    if params.status:
        turns = reports.in_phase(turns, PHASES[params.status]) if params.status in PHASES else turns.none()
    rows = reports.by_latest_status(turns)
    if params.HasField("status_timestamp_after"):
        return rows.filter(status_at__gte=params.status_timestamp_after.ToDatetime(UTC))
    return rows


def _after(token: str) -> Q:
    if not token:
        return Q()
    try:
        at, turn_id = read_cursor(token)
        return Q(status_at__lt=at) | Q(status_at=at, id__lt=turn_id)
    except (ValueError, OverflowError):
        raise InvalidParamsError("pageToken must be the nextPageToken of an earlier page.") from None
