"""The template context of a session's page, built in a fixed number of queries."""

import hashlib
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib.admin.models import LogEntry
from django.contrib.auth import get_user_model
from django.db.models import Max, Prefetch, QuerySet
from django.http import QueryDict

from sessions_app.engine.calls.origin import kind_of, origin_of
from sessions_app.models import (
    Call,
    Caller,
    Delegation,
    Delivery,
    Entry,
    Hook,
    Notification,
    OutboundCallback,
    Session,
    Turn,
    Usage,
    by_turn,
    remarks_among,
    usage_of_turns,
)
from sessions_app.web.scope import Scope

from .actions import takes_prompts, turns_to_act_on
from .deadlines import with_calls_above
from .folder import facts_of_folder, folder_of
from .listings import row_number
from .tree import facts_of_tree, tree_of
from .turn_range import turn_range
from .waterfall import Row, waterfall
from .why import why_failed, why_session

FAILURES_SHOWN = 3
MOST_TO_CANCEL = 50  # turns, since their ids go into a URL
RECORD_ENTRIES = 20
REFRESH_SECONDS = 30  # for the durations, when nothing else has changed
NOTES = {
    "compacted": "The conversation outgrew the model's context, and was summarised.",
    "truncated": "The conversation outgrew the model's context, and its oldest part was dropped.",
    "gap": "A gap: events are missing here, and the server no longer has them.",
    "pruned": "Earlier turns of this session were pruned.",
}
Kind = Entry.Kind


@dataclass(frozen=True)
class TurnView:
    turn: Turn
    usage: Usage
    entries: list[tuple[str, Any]]  # calls, the model's remarks, notes and built-in tools' output, in order
    waterfall: list[Row]


def calls_in_full() -> QuerySet[Call]:
    deliveries = Prefetch("deliveries", Delivery.objects.defer("body"))
    calls: QuerySet[Call] = with_calls_above(
        Call.objects.select_related("terminal_event", "delegation", "child", "watched")
    )
    return calls.prefetch_related(deliveries, "notifications")


def version(session: Session) -> str:
    """Return a hash that changes whenever the session's page would."""
    facts = [
        (session.fence, session.due_at, session.lease_until is None, time.time() // REFRESH_SECONDS),
        session.turns.aggregate(Max("number"), Max("ended_at")),
        list(session.turns.open().values_list("id", "state")),
        session.entries.values_list("id").last(),
        list(session.calls.open().values_list("id", "state", "deadline", "delegation__fence")),
        list(OutboundCallback.objects.filter(turn__session=session).values_list("state", "fence")),
        [rows.filter(call__session=session).aggregate(Max("id")) for rows in (Delivery.objects, Notification.objects)],
        list(session.jobs.values_list("pk", "fence", "due_at", "last_error_code")),
        facts_of_tree(session),
        facts_of_folder(session),
        origin_of(session).words.facts(session),
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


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
    entries = Entry.objects.filter(turn__in=turns).exclude(kind__in=[Kind.CALL_SETTLED, Kind.STATUS])
    calls_of, entries_of = by_turn(calls), by_turn(entries)
    fence, origin = session.fence if session.lease_until else None, origin_of(session)
    open_calls = list(calls_in_full().filter(turn=current).exclude(state=Call.State.SETTLED))
    passed_over = all_turns.not_followed_up().exclude(pk=current.pk).order_by("-number")[:FAILURES_SHOWN]
    return {
        "version": stamp,
        "place": urlencode(place | page.query),
        "marked": place.get("call", "").lower() or place.get("turn"),
        "why": why_session(session, current, open_calls),
        "current": current,
        "takes_prompts": takes_prompts(session),
        "missing": "" if page.later_page else origin.words.what_is_missing(session),
        "where": origin.words.where(session),
        "no_prompt": origin.words.no_prompt,
        "takes_files": not origin.refusal(session, "attach"),
        "to_cancel": open_turns[::-1][:MOST_TO_CANCEL],  # newest first, so that cancelling one does not start the next
        "failures": [(turn, why_failed(turn)) for turn in passed_over],
        "why_before": current.number if current in turns else turns[0].number,
        "is_current_elsewhere": current not in turns,
        "page": page,
        "turns": [_view(turn, usage[turn.id], calls_of[turn.id], entries_of[turn.id], fence) for turn in turns],
        "record": _admin_log([session, *turns, *calls]),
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


def _admin_log(rows: list[Any]) -> QuerySet[LogEntry]:
    entries = LogEntry.objects.filter(content_type__app_label="sessions_app", object_id__in=[row.pk for row in rows])
    return entries.select_related("user")[:RECORD_ENTRIES]


def _view(turn: Turn, usage: Usage, calls: list[Call], entries: list[Entry], fence: int | None) -> TurnView:
    by_id, remarks = {call.pk: call for call in calls}, remarks_among(entries)
    builtin = {call.tool_call_id for call in calls if call.builtin and call.status == "approved"}
    stood_in_for = {
        call.tool_call_id for call in calls if not kind_of(call).answers_its_request and call.status == "succeeded"
    }
    shown: list[tuple[str, Any]] = []
    for entry in sorted(entries, key=lambda entry: entry.created_at):
        match entry.kind, entry.data:
            case Kind.CALL_OPENED, _ if entry.call_id in by_id:
                shown.append(("call", by_id[entry.call_id]))
            case Kind.OUTPUT, {"use": use} if use in builtin:
                shown += [] if use in stood_in_for else [("output", entry)]
            case Kind.OUTPUT, {"refusal": refusal}:
                shown.append(("refusal", refusal))
            case Kind.NOTE, {"code": code}:
                shown.append(("note", NOTES[code]))
            case kind, {"text": _} if kind != Kind.REPLY or entry.id in remarks:
                shown.append((kind, entry))
    own = [entry for entry in entries if not entry.data.get("sub_agent")]
    return TurnView(turn, usage, shown, waterfall(turn, calls, own, fence))


def _family(scope: Scope, session: Session, calls: list[Call]) -> dict[str, Any]:
    """Look up a session's owner, its remote caller, and the sessions at the other end of its delegations.

    A calling or a called session has a page only if it lives in this deployment too.
    """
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
