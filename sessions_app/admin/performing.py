"""Performing an action on one row: only once, only if the row is as it was shown, and with an admin log entry."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from django.contrib.admin.models import CHANGE, LogEntry
from django.db import OperationalError
from django.http import HttpRequest

from sessions_app import engine
from sessions_app.engine.calls.origin import kind_of, origin_of
from sessions_app.engine.db import is_lock_timeout, limited_transaction, lock_parent, lock_session
from sessions_app.lock_waits import stop_retrying, will_retry
from sessions_app.models import Call, Hook, OutboundCallback, PendingCall, Session, Turn
from sessions_app.text.formatting import counted, plain, since

from . import access
from .actions import Action
from .why import time_left, why_cancelled, why_hook

HOOK_IS_GONE = "A hook is removed once it has succeeded or been skipped."


@dataclass(frozen=True)
class Refusal:
    text: str
    may_try_again: bool = False  # if so, the form is shown again with what was typed


def perform(request: HttpRequest, action: Action, row: Any, seen: str, fields: dict[str, Any]) -> Refusal | None:
    actor = {"actor": request.user.get_username()} if action.names_actor else {}
    left = f"Nothing was changed for {name_of(request, row)}."
    try:
        with nullcontext() if action.runs_user_code else _session_locked(row):
            if not (row := action.rows().filter(pk=row.pk).first()):
                return Refusal(f"{left} {HOOK_IS_GONE if action.model is Hook else 'It has been deleted.'}")
            if not action.applies(row):
                return Refusal(f"{left} {as_it_is(row)}")
            if seen and seen != action.seen(row):
                return Refusal(f"{left} It has changed since it was shown. {as_it_is(row)}{_last_action(row)}", True)
            action.verb(row, **fields, **actor)
            record(request, row, f"{action.done_to(row)} {name_of(request, row)}.")
    except engine.LayoverError as error:
        return _refusal(left, error)
    except OperationalError as error:
        if not is_lock_timeout(error) or will_retry():
            raise
        return Refusal(f"{left} Another transaction holds its session. Try again later.", True)
    stop_retrying()
    return None


def confirm(request: HttpRequest, row: Any, give_up_at: float) -> Refusal | None:
    """Check, after `perform`, that the user's decision is the one that counted.

    A watched server takes the first answer that it gets, which may be another client's.
    """
    try:
        if isinstance(row, Call):
            kind_of(row).confirm_decision(row, give_up_at)
    except engine.Conflict as error:
        return _refusal(f"Nothing was changed for {name_of(request, row)}.", error)
    return None


def record(request: HttpRequest, row: Any, text: str, flag: int = CHANGE) -> None:
    """Add an entry to Django's admin log, which links to the row's page."""
    row = row.turn if isinstance(row, Hook) else row  # a hook is deleted once it is done, and its turn stays
    with_page = PendingCall(pk=row.pk, name=row.name) if isinstance(row, Call) else row
    LogEntry.objects.log_actions(request.user.pk, [with_page], flag, text)  # type: ignore[arg-type]


def name_of(request: HttpRequest, row: Any) -> str:
    if isinstance(row, Call) and not access.may_see(request, row):
        return f"the call {str(row.pk)[:8]}"
    return plain(f"{row} of {row.session}" if isinstance(row, Turn) else str(row))


def as_it_is(row: Call | Turn | OutboundCallback | Hook) -> str:
    """Describe a row's current state, to explain why an action leaves it alone."""
    if isinstance(row, Hook):
        return why_hook(row, with_cause=False)  # which the user may not be allowed to read
    if isinstance(row, OutboundCallback):
        return f"It is {row.status}, after {counted(row.tries.count(), 'attempt')}."
    if isinstance(row, Turn):
        ended = f" It ended {since(row.ended_at)} ago." if row.ended_at else ""
        followed = " A later turn has followed it." if getattr(row, "has_later", False) and row.ended_at else ""
        return f"It is {row.state}.{ended}{followed} {origin_of(row.session).refusal(row.session, 'prompt')}".strip()
    if row.is_open and not row.deadline:
        return plain(kind_of(row).words.why(row))
    if row.is_open:
        return f"This {row.kind} call's state is “{row.status}”. {time_left(row)}"
    by = f" by {plain(row.terminal_event.decider)}" if row.terminal_event.decider else ""
    is_changed = row.takes_changes and row.terminal_event.ok and row.terminal_event.output
    ended = f"It has already ended ({row.status}{by}{', with changed arguments' if is_changed else ''})."
    return f"{ended} {why_cancelled(row.session)}".strip() if row.status == "cancelled" else ended


def _refusal(left: str, error: engine.LayoverError) -> Refusal:
    reason = plain(str(error)).removeprefix("Nothing was changed: ")
    return Refusal(f"{left} {reason[:1].upper()}{reason[1:]}", isinstance(error, engine.InvalidInput))


@contextmanager
def _session_locked(row: Any) -> Iterator[None]:
    """Open a transaction that locks the row's session, so that of two simultaneous clicks the second sees the first."""
    part = row.turn if isinstance(row, OutboundCallback) else row  # the session, or a row that names it
    with limited_transaction():
        if isinstance(row, Turn):  # it may be cancelled
            lock_parent(row.session)  # guard: the console locks a child's parent first
        lock_session(part.pk if isinstance(part, Session) else part.session_id)  # guard: an action locks its session
        yield


def _last_action(row: Any) -> str:
    entries = LogEntry.objects.filter(content_type__app_label="sessions_app", object_id=str(row.pk))
    if not (entry := entries.select_related("user").first()):
        return ""
    return f" {since(entry.action_time)} ago, {entry.user.get_username()}: {entry.change_message}"
