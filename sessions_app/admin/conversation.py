"""What a session's page shows, in a fixed number of queries."""

import hashlib
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.db.models import Max, Prefetch, QuerySet

from sessions_app.models import Call, Caller, Delegation, Delivery, Event, Notification, OutboundCallback, Session, Turn

from .waterfall import Row, waterfall
from .why import why_session

TURNS_PER_PAGE = 10
REFRESH_SECONDS = 30  # for the durations, when nothing else has changed
NOTES = {
    "session.compaction_complete": "The conversation outgrew the model's context, and was summarised.",
    "session.truncation": "The conversation outgrew the model's context, and its oldest part was dropped.",
}


@dataclass(frozen=True)
class TurnView:
    turn: Turn
    entries: list[tuple[str, Any]]  # calls, the model's remarks, notes and built-in tools' output, in order
    waterfall: list[Row]


def calls_in_full() -> QuerySet[Call]:
    deliveries = Prefetch("deliveries", Delivery.objects.defer("body"))
    return Call.objects.select_related("terminal_event", "delegation").prefetch_related(deliveries, "notifications")


def shown_events(session: Session) -> QuerySet[Event]:
    """Those of the stored conversation, and those of the advance that is under way."""
    events = Event.objects.all()
    return events.committed() | events.filter(fence=session.fence) if session.lease_until else events.committed()


def version(session: Session) -> str:
    """Changes whenever the page would."""
    facts = [
        (session.fence, session.due_at, session.lease_until is None, time.time() // REFRESH_SECONDS),
        list(session.turns.open().values_list("id", "state", Max("events__id"))),
        list(session.calls.open().values_list("id", "state", "deadline", "delegation__fence")),
        list(OutboundCallback.objects.filter(turn__session=session).values_list("state", "fence")),
        [rows.filter(call__session=session).aggregate(Max("id")) for rows in (Delivery.objects, Notification.objects)],
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def conversation(session: Session, page_number: str | None) -> dict[str, Any]:
    stamp = version(session)  # first, so that a change made meanwhile is fetched next time
    latest = Turn.objects.filter(session=session).latest("number")
    pages = Paginator(range(1, latest.number + 1), TURNS_PER_PAGE)
    page = pages.get_page(page_number or pages.num_pages)
    on_page = Turn.objects.filter(session=session, number__range=(page.start_index(), page.end_index()))
    turns = list(on_page.with_usage().prefetch_related("outbound"))
    calls = list(calls_in_full().filter(turn__in=turns))
    kinds = ["assistant.turn_start", "assistant.message", *NOTES]
    events = shown_events(session).filter(turn__in=turns)
    builtin_turns = {call.turn_id for call in calls if call.builtin}
    events = events.filter(type__in=kinds) | events.filter(type="tool.execution_complete", turn__in=builtin_turns)
    calls_of, events_of = _by_turn(calls), _by_turn(events)
    current = Turn.objects.filter(session=session).open().first() or latest
    sending = OutboundCallback.objects.filter(turn__session=session, state=OutboundCallback.State.SENDING).exists()
    return {
        "version": stamp,
        "why": why_session(
            session, current, list(calls_in_full().filter(turn=current).exclude(state=Call.State.SETTLED))
        ),
        "current": current,
        "is_live": current.ended_at is None or sending,
        "page": page,
        "turns": [_view(turn, calls_of[turn.id], events_of[turn.id]) for turn in turns],
        **_family(session, calls),
    }


def _view(turn: Turn, calls: list[Call], events: list[Event]) -> TurnView:
    builtin = {call.tool_call_id for call in calls if call.builtin and call.status == "approved"}
    entries: list[tuple[str, Any]] = [("call", call) for call in calls]
    for event in events:
        if event.type in NOTES:
            entries.append(("note", event))
        elif event.type == "tool.execution_complete" and event.data.get("toolCallId") in builtin:
            entries.append(("output", event))
        elif event.type == "assistant.message" and event.data.get("content") and event.data.get("toolRequests"):
            entries.append(("remark", event))
    entries.sort(key=lambda entry: entry[1].created_at)
    shown = [(kind, NOTES[row.type] if kind == "note" else row) for kind, row in entries]
    return TurnView(turn, shown, waterfall(turn, calls, events))


def _family(session: Session, calls: list[Call]) -> dict[str, Any]:
    """A parent or a child has a page only if it lives in this deployment too."""
    remote_ids = [call.delegation.remote_session_id for call in calls if hasattr(call, "delegation")]
    children = Session.objects.filter(pk__in=[each for each in remote_ids if _is_uuid(each)])
    parents = Delegation.objects.filter(remote_session_id=str(session.id)).select_related("call__session")[:1]
    return {
        "caller": Caller.objects.filter(session=session).first(),
        "parent": next((delegation.call.session for delegation in parents), None),
        "children": {str(pk) for pk in children.values_list("pk", flat=True)},
    }


def _by_turn(rows: Any) -> defaultdict[UUID, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.turn_id].append(row)
    return groups


def _is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False
