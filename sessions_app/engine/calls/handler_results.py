"""Storing what a handler returned."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from django.db import InterfaceError, OperationalError, connection
from django.db.models.functions import Now

from sdk_bridge import jsontext
from sessions_app.declarations.attachments import Attachment, check_limits
from sessions_app.declarations.json_values import to_json_value
from sessions_app.declarations.tool_sources import HandlerFailed
from sessions_app.declarations.waits import Wait, WaitFor
from sessions_app.engine import files, limits, log
from sessions_app.engine.db import (
    LOCK_SECONDS,
    SHORT_LOCK_SECONDS,
    is_lock_timeout,
    limited_transaction,
    release_connection,
    update_rows,
)
from sessions_app.models import Call, StoredAttachment, TerminalEvent
from sessions_app.redaction import storable

from .returned_waits import settle_and_wait
from .settle import settle

STORE_TRIES = 120  # a second apart: the database may be restarting, and the result exists only here


@dataclass(frozen=True)
class Returned:
    output: Any  # a JSON value, or a wait
    files: list[StoredAttachment]  # not saved yet


def as_result(call: Call, value: Any) -> Returned:
    """Convert what a handler returned into a wait, or into JSON and files.

    Raises `HandlerFailed` if it cannot be kept.
    """
    if isinstance(value, WaitFor):
        limits.event_key(value.key)
    if isinstance(value, Wait):
        return Returned(value, [])
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    if any(isinstance(part, Wait) for part in parts):
        raise HandlerFailed(f"The tool ran, but it returned a wait inside a {type(value).__name__}, and not by itself.")
    attachments: list[Attachment] = []
    rows: list[StoredAttachment] = []

    def in_place_of_file(attachment: Attachment) -> Any:
        attachments.append(attachment)
        rows.append(files.new_row(attachment, len(rows), session_id=call.session_id, call_id=call.id))
        return files.in_result(rows[-1])

    try:
        output = jsontext.loads_bounded(jsontext.dumps(to_json_value(value, in_place_of_file)))
    except Exception as error:
        hint = ". For a file, return an Attachment." * isinstance(value, bytes)
        raise HandlerFailed(f"The tool ran, but what it returned is not JSON: {error}{hint}") from None
    try:
        check_limits(attachments)
    except ValueError as error:
        raise HandlerFailed(f"The tool ran, but its result cannot be kept. {error}") from None
    files.read_rows(rows)
    return Returned(output, rows)


def store_returned(call: Call, returned: Returned) -> None:
    """Store a handler's files and then its result, so that no result names a file that is missing."""
    if returned.files:
        retry_while_database_is_down(
            lambda: StoredAttachment.objects.bulk_create(returned.files, ignore_conflicts=True)
        )
    store_result(call, ok=True, output=returned.output)


def store_result(call: Call, *, ok: bool, output: Any, may_have_run: bool = False) -> None:
    """Settle a call with its handler's result. If the session is locked or the call has ended, keep it in the row.

    The fence is not checked: a result is true even if it comes from a worker that was given up for dead.
    """
    result = {"ok": ok, "output": output} | ({"may_have_run": True} if may_have_run else {})
    if isinstance(output, Wait):
        result |= {
            "output": f"It returned {type(output).__name__}, and the turn waits for that.",
            "wait": storable(output.plan()),
        }

    def store() -> None:
        try:
            has_won = _settle_with(call, result, SHORT_LOCK_SECONDS)
        except OperationalError as error:
            if is_lock_timeout(error) and _keep_for_sweeper(call, result | {"output": storable(result["output"])}):
                return
            raise
        if not has_won:
            winner, late = TerminalEvent.objects.get(call=call), storable(result["output"])
            if (winner.ok, winner.output) != (ok, late):
                Call.objects.filter(pk=call.pk).update(kept_result=result | {"output": late})

    retry_while_database_is_down(store)


def _settle_with(call: Call, result: dict[str, Any], lock_seconds: float = LOCK_SECONDS) -> bool:
    if wait := result.get("wait"):
        return settle_and_wait(call, result["output"], wait, lock_seconds)
    returned = files.of_result(call, jsontext.dumps(result["output"]))
    with limited_transaction(lock_seconds) if returned else nullcontext():
        if has_won := settle(call, TerminalEvent.Source.HANDLER, **result, lock_seconds=lock_seconds):
            log.add_file_names(call, returned)
    return has_won


def _keep_for_sweeper(call: Call, result: dict[str, Any]) -> bool:
    """Store a result in the running call's own row, for the sweeper to settle it with.

    The worker then need not wait for a session that is locked.
    """
    running = Call.objects.filter(pk=call.pk, state=Call.State.RUNNING)
    return bool(update_rows(running, SHORT_LOCK_SECONDS, kept_result=result, lease_until=Now()))


def settle_with_kept_result(call: Call) -> bool:
    """Settle an open call with the result in its row. False if it has none. The caller holds the session's lock."""
    if kept := call.kept_result:
        Call.objects.filter(pk=call.pk).update(kept_result=None)
        _settle_with(call, kept)
    return bool(kept)


def retry_while_database_is_down(write: Callable[[], object]) -> None:
    for tries_left in reversed(range(STORE_TRIES)):
        try:
            write()
            return
        except (OperationalError, InterfaceError) as error:
            if not tries_left:
                raise
            if not is_lock_timeout(error):
                connection.close()
            release_connection()
            time.sleep(1)
