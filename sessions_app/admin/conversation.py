"""What a session's page shows, in a fixed number of queries."""

import hashlib
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib.admin.models import LogEntry
from django.contrib.auth import get_user_model
from django.db.models import Exists, Max, OuterRef, Prefetch, Q, QuerySet
from django.http import QueryDict

from sdk_bridge.copilot.builtin_tools import REFUSED
from sdk_bridge.copilot.events import REASONING, REQUEST_CHANGED, TOOLS_CHANGED
from sessions_app.models import (
    Call,
    Caller,
    Checkpoint,
    Delegation,
    Delivery,
    Event,
    FolderSnapshot,
    Hook,
    Notification,
    OutboundCallback,
    Session,
    Turn,
)
from sessions_app.models.messages import added_prompts, commentary_among
from sessions_app.models.session import by_turn
from sessions_app.models.usage import Usage, usage_of_turns
from sessions_app.scope import Scope

from . import watching
from .actions import takes_prompts, turns_to_act_on
from .deadlines import with_calls_above
from .folder import facts_of_folder, folder_of
from .listings import row_number
from .tree import facts_of_tree, tree_of
from .turn_range import turn_range
from .waterfall import Row, waterfall
from .why import why_failed, why_session

FAILURES_SHOWN = 3
MOST_TO_CANCEL = 50  # their ids go into an address
RECORD_ENTRIES = 20
REFRESH_SECONDS = 30  # for the durations, when nothing else has changed
CHANGES = (REQUEST_CHANGED, TOOLS_CHANGED)
NOTES = {
    "session.compaction_complete": "The conversation outgrew the model's context, and was summarised.",
    "session.truncation": "The conversation outgrew the model's context, and its oldest part was dropped.",
    **watching.NOTES,
}


@dataclass(frozen=True)
class TurnView:
    turn: Turn
    usage: Usage
    entries: list[tuple[str, Any]]  # calls, the model's remarks, notes and built-in tools' output, in order
    waterfall: list[Row]


def calls_in_full() -> QuerySet[Call]:
    deliveries = Prefetch("deliveries", Delivery.objects.defer("body"))
    calls: QuerySet[Call] = with_calls_above(Call.objects.select_related("terminal_event", "delegation", "child"))
    return calls.prefetch_related(deliveries, "notifications")


def events_of(session: Session) -> QuerySet[Any]:
    """Each `is_kept` if it is in the stored conversation, or in the advance that is under way."""
    is_committed = Exists(Checkpoint.objects.filter(session=OuterRef("session"), fence=OuterRef("fence")))
    is_kept = Q(is_committed) | Q(fence=session.fence) if session.lease_until else is_committed
    return Event.objects.annotate(is_kept=is_kept)


def version(session: Session) -> str:
    """Changes whenever the page would."""
    facts = [
        (session.fence, session.due_at, session.lease_until is None, time.time() // REFRESH_SECONDS),
        session.turns.aggregate(Max("number"), Max("ended_at")),
        list(session.turns.open().values_list("id", "state", Max("events__id"))),
        list(session.calls.open().values_list("id", "state", "deadline", "delegation__fence")),
        list(OutboundCallback.objects.filter(turn__session=session).values_list("state", "fence")),
        [rows.filter(call__session=session).aggregate(Max("id")) for rows in (Delivery.objects, Notification.objects)],
        list(session.jobs.values_list("pk", "fence", "due_at", "last_error_code")),
        facts_of_tree(session),
        facts_of_folder(session),
        _watched_facts(session) if session.remote_id else None,
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _watched_facts(session: Session) -> list[Any]:
    watch, calls = session.watch, session.calls.filter(handed_over_at=None)
    of_watch = watch.presence, watch.last_event_at, watch.has_unread, watch.failures, watch.aborts
    return [of_watch, watch.server.is_followed, list(calls.values_list("variant", "decision", "sending"))]


def conversation(scope: Scope, session: Session, query: QueryDict) -> dict[str, Any]:
    """Build the page with the `call` or the `turn` that `query` names, or its `page`, or else with the current turn."""
    stamp = version(session)  # first, so that a change made meanwhile is fetched next time
    all_turns = turns_to_act_on().filter(session=session)
    latest, open_turns = all_turns.latest("number"), list(all_turns.open().defer("prompt"))
    current = open_turns[0] if open_turns else latest
    place = {name: str(query[name]) for name in ("call", "turn") if name in query}
    numbers = {"named": _named_turn(session, place), "current": current.number, "count": latest.number}
    page = turn_range(query.get("page", ""), query.get("grows", ""), **numbers)
    on_page = Turn.objects.filter(session=session, number__range=(page.first, page.last))
    turns = list(on_page.prefetch_related("outbound", "attachments"))
    usage = usage_of_turns(turns)
    calls = list(calls_in_full().filter(turn__in=turns).prefetch_related("attachments"))
    kinds = ["assistant.turn_start", "assistant.message", "skill.invoked", REASONING, *CHANGES, *NOTES]
    kinds += ["user.message"] * bool(session.remote_id)
    events = events_of(session).filter(turn__in=turns)
    builtin_turns = {call.turn_id for call in calls if call.builtin and not call.variant}
    has_builtins = Q(turn__in=builtin_turns) | Exists(FolderSnapshot.objects.filter(session=session))
    events = events.filter(type__in=kinds) | events.filter(has_builtins, type="tool.execution_complete")
    calls_of, events_by_turn = by_turn(calls), by_turn(events)
    open_calls = list(calls_in_full().filter(turn=current).exclude(state=Call.State.SETTLED))
    passed_over = all_turns.not_followed_up().exclude(pk=current.pk).order_by("-number")[:FAILURES_SHOWN]
    return {
        "version": stamp,
        "place": urlencode(place | page.query),
        "marked": place.get("call", "").lower() or place.get("turn"),
        "why": why_session(session, current, open_calls),
        "current": current,
        "takes_prompts": takes_prompts(session),
        "missing": watching.what_is_missing(session.watch) if session.remote_id and not page.later_page else "",
        "to_cancel": open_turns[::-1][:MOST_TO_CANCEL],  # newest first, so that cancelling one does not start the next
        "failures": [(turn, why_failed(turn)) for turn in passed_over],
        "why_before": current.number if current in turns else turns[0].number,
        "is_current_elsewhere": current not in turns,
        "page": page,
        "turns": [_view(turn, usage[turn.id], calls_of[turn.id], events_by_turn[turn.id]) for turn in turns],
        "record": _record([session, *turns, *calls]),
        "hook": Hook.objects.filter(session=session).exclude(last_error="").first(),
        "folder": folder_of(session),
        **_family(scope, session, calls),
        **tree_of(scope, session, calls_in_full().exclude(state=Call.State.SETTLED)),
    }


def _named_turn(session: Session, place: dict[str, str]) -> int:
    """Return the number of the turn that a link names, or whose call it names. It is 0 if there is none."""
    if _is_uuid(call_id := place.get("call", "").lower()):
        return session.calls.filter(pk=call_id).values_list("turn__number", flat=True).first() or 0
    return row_number(place.get("turn", ""))


def _record(rows: list[Any]) -> QuerySet[LogEntry]:
    entries = LogEntry.objects.filter(content_type__app_label="sessions_app", object_id__in=[row.pk for row in rows])
    return entries.select_related("user")[:RECORD_ENTRIES]


def _view(turn: Turn, usage: Usage, calls: list[Call], events: list[Any]) -> TurnView:
    builtin = {call.tool_call_id for call in calls if call.builtin and call.status == "approved"}
    entries: list[tuple[str, Any]] = [("call", call) for call in calls]
    entries += [("prompt", event) for event in added_prompts(turn, events)]
    entries += watching.injected_messages(events)
    commentary = commentary_among(kept := [event for event in events if event.is_kept])
    for event in kept:
        if event.type in NOTES:
            entries.append(("note", event))
        elif event.type == "tool.execution_complete" and event.data.get("toolCallId") in builtin:
            entries.append(("output", event))
        elif event.type == "tool.execution_complete" and _refusal_in(event):
            entries.append(("refusal", event))
        elif event.type == "skill.invoked":
            entries.append(("skill", event))
        elif event.type in CHANGES:
            entries.append(("change", event))
        elif event.type == REASONING and event.data.get("content"):
            entries.append(("thoughts", event))
        elif event.data.get("content") and (event.data.get("toolRequests") or event.id in commentary):
            entries.append(("remark", event))
    entries.sort(key=lambda entry: entry[1].created_at)
    as_text = {"note": lambda event: NOTES[event.type], "refusal": _refusal_in}
    shown = [(kind, as_text[kind](row) if kind in as_text else row) for kind, row in entries]
    return TurnView(turn, usage, shown, waterfall(turn, calls, [each for each in events if "agentId" not in each.data]))


def _refusal_in(event: Event) -> str:
    """Return why Layover refused a built-in tool before it asked anyone, or "" if this is another result."""
    error = event.data.get("error")
    message = str(error.get("message")) if isinstance(error, dict) else ""
    return message.removeprefix(REFUSED) if message.startswith(REFUSED) else ""


def _family(scope: Scope, session: Session, calls: list[Call]) -> dict[str, Any]:
    """A parent or a child has a page only if it lives in this deployment too."""
    remote_ids = [call.delegation.remote_session_id for call in calls if hasattr(call, "delegation")]
    children = scope.narrow(Session.objects.filter(pk__in=[each for each in remote_ids if _is_uuid(each)]))
    parents = scope.narrow(Delegation.objects.filter(remote_session_id=str(session.id))).select_related(
        "call__session"
    )[:1]
    return {
        "owner": session.owner_id and get_user_model()._default_manager.filter(pk=session.owner_id).first(),
        "caller": Caller.objects.filter(session=session).first(),
        "parent": next((delegation.call.session for delegation in parents), None),
        "children": {str(pk) for pk in children.values_list("pk", flat=True)},
    }


def _is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False
