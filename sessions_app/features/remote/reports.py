"""Reporting a delegated turn's status to its caller. Every status is derived from rows, so all readers agree."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, prefetch_related_objects
from django.db.models.functions import Coalesce

from sdk_bridge.remote import CANCELLED, Outcome, ReportedUsage
from sdk_bridge.reports import HistoryMessage, Phase, Report, Status
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.errors import MISSED_SCHEMA, SCHEMA_NOT_FULFILLED
from sessions_app.models import Call, CallQuerySet, Entry, Turn

AWAITS_STAFF = "It waits for an operator's approval."


def outcome_of(turn: Turn) -> Outcome | None:
    tokens = turn.usage
    usage = ReportedUsage(tokens.input_tokens, tokens.output_tokens)
    match turn.state:
        case Turn.State.COMPLETED:
            return Outcome(True, turn.output, usage)
        case Turn.State.CANCELLED:
            return Outcome(False, CANCELLED, usage, cancelled=True)
        case Turn.State.FAILED:
            code = SCHEMA_NOT_FULFILLED if turn.error_code == MISSED_SCHEMA else "SESSION_FAILED"
            return Outcome(False, {"code": code, "message": turn.error_for_owner}, usage)
    return None


def report_of(turn: Turn, history_length: int | None = 0) -> Report:
    """Return a turn's report, with its latest `history_length` messages, or with all of them for None."""
    return report_with(turn, _ending(turn) or statuses_of(turn)[-1], history_length)


def reports_of(turns: list[Any], history_length: int | None) -> list[Report]:
    """Return the reports of turns that come from `by_latest_status`.

    Only a turn that waits for a person takes a query of its own.
    """
    prefetch_related_objects(turns, "attachments")
    if history_length != 0:
        prefetch_related_objects(turns, "inbound_messages")

    def latest(turn: Any) -> Status:
        is_plain = turn.started_at and not turn.is_waiting
        return _ending(turn) or (Status(Phase.WORKING, turn.status_at) if is_plain else statuses_of(turn)[-1])

    return [report_with(turn, latest(turn), history_length) for turn in turns]


def statuses_of(turn: Turn) -> list[Status]:
    """Return every status that a turn has had, the oldest first.

    There is one for each moment at which it began or ceased to wait for a person.
    """
    statuses = [Status(Phase.QUEUED, turn.created_at)]
    if turn.started_at:
        statuses.append(Status(Phase.WORKING, turn.started_at))
        asked, waiting = _asked_in(turn, turn.session_id, turn.started_at), dict[Any, Any]()
        entries = Entry.objects.filter(turn__in=asked.values("turn"), call__in=asked.values("pk")).select_related(
            "call"
        )
        for at, changes in groupby(entries.order_by("created_at", "id"), key=attrgetter("created_at")):
            for entry in changes:
                waiting[entry.call_id] = entry.call if entry.kind == Entry.Kind.CALL_OPENED else None
            if not turn.ended_at or at < turn.ended_at:
                statuses.append(_status_at(at, [*filter(None, waiting.values())]))
    return [*statuses, ending] if (ending := _ending(turn)) else statuses


def open_question(turn: Turn) -> Call | None:
    """Return the open question or approval that the turn's caller is being asked, if any."""
    if turn.ended_at or not turn.started_at:
        return None
    return _asked_in(turn, turn.session_id, turn.started_at).open().for_the_owner().first()


def by_latest_status(turns: QuerySet[Turn]) -> Any:
    """Order turns by the time of their latest status, the newest first.

    Each gets that time as `status_at`, and `is_waiting` if it waits for a person.
    """
    changed_at = Coalesce("terminal_event__created_at", "created_at")
    latest = _asked_in_outer().order_by(changed_at.desc()).values_list(changed_at)[:1]
    at = Coalesce("ended_at", Subquery(latest), "started_at", "created_at")
    is_waiting = Q(ended_at=None) & Q(Exists(_asked_in_outer().open()))
    return turns.annotate(status_at=at, is_waiting=is_waiting).order_by("-status_at", "-id")


def in_phase(turns: QuerySet[Turn], phase: Phase) -> QuerySet[Turn]:
    if phase not in (Phase.WORKING, Phase.ASKING):
        return turns.filter(state=phase.value)
    asks = Exists(_asked_in_outer().open().for_the_owner())
    return turns.filter(asks if phase is Phase.ASKING else ~asks, state__in=[Turn.State.RUNNING, Turn.State.PARKED])


def report_with(turn: Turn, status: Status, history_length: int | None) -> Report:
    history = () if history_length == 0 else tuple(_history(turn))[-(history_length or 0) :]
    left_out = tuple((file.name, file.left_out) for file in turn.attachments.all() if file.left_out)
    return Report(str(turn.id), turn.session.caller.session_name or str(turn.session_id), status, history, left_out)


def _asked_in(turn: Any, session: Any, started_at: Any) -> CallQuerySet:
    """Select the questions and approvals of a turn, and of the child sessions that have started since it did."""
    below = Q(session__root=session, session__created_at__gte=started_at)
    return Call.objects.put_to_a_person().filter(Q(turn=turn) | below).order_by("created_at", "number")


def _asked_in_outer() -> CallQuerySet:
    return _asked_in(OuterRef("pk"), OuterRef("session"), OuterRef("started_at"))


def _status_at(at: datetime, waiting: list[Call]) -> Status:
    if question := next(filter(None, (kind_of(call).answering.in_words(call) for call in waiting)), None):
        return Status(Phase.ASKING, at, question=question)
    return Status(Phase.WORKING, at, AWAITS_STAFF if waiting else "")


def _ending(turn: Turn) -> Status | None:
    if not turn.ended_at:
        return None
    outcome = Outcome(turn.state == Turn.State.COMPLETED, turn.output)
    return Status(Phase(turn.state), turn.ended_at, turn.error_for_owner, outcome=outcome)


def _history(turn: Turn) -> Iterator[HistoryMessage]:
    for message in turn.inbound_messages.all():
        if exchange := message.exchange:
            yield HistoryMessage(exchange["id"], exchange["question"], is_callers=False)
        yield HistoryMessage(message.message_id, exchange["answer"] if exchange else turn.prompt, is_callers=True)
