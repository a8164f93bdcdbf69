"""Sentences that say why something waits and what happens next, computed from the rows."""

from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.text import Truncator

from sessions_app.conf import options
from sessions_app.engine.calls.kind import CallWords
from sessions_app.engine.calls.origin import kind_of, origin_of
from sessions_app.engine.db import held_by_others
from sessions_app.engine.jobs import job_types
from sessions_app.engine.requirements import Requirement, live_workers
from sessions_app.engine.wake import ADVANCE, RUN_TOOL, TEND_REMOTE
from sessions_app.models import Call, Delivery, Hook, Session, TerminalEvent, Turn
from sessions_app.text.formatting import counted, duration, plain, since, until

from .deadlines import first_to_end, name_from_below

NAMES_SHOWN = 3
LATE_AFTER = timedelta(seconds=3)  # Layover's own locks are held for much less
LOCKED = "Another database transaction holds the session. Its work, results and deadlines wait until that ends."


def why_session(session: Session, turn: Turn, calls: list[Call]) -> str:
    """Say what a session is doing or waiting for, or how its last turn ended.

    `turn` is its first open turn, or else its last. `calls` are that turn's open calls, with their deliveries.
    """
    if turn.ended_at:
        ended = (
            f"{turn} {'was cancelled' if turn.state == Turn.State.CANCELLED else turn.state} {since(turn.ended_at)} ago"
        )
        cause = why_cancelled(session) if turn.state == Turn.State.CANCELLED else ""
        cause = cause or Truncator(turn.error).chars(600)
        return f"{ended}: {cause}" if cause else f"{ended}. Nothing is waiting."
    if reason := origin_of(session).words.why_turn(session, turn):
        return reason
    if _is_late(session, calls) and held_by_others([session.pk]):
        return LOCKED
    if session.lease_until and session.lease_until < timezone.now():
        return f"Its worker went silent {since(session.lease_until)} ago. Another will go on from the last checkpoint."
    if session.outage_since:
        give_up = session.outage_since + timedelta(seconds=options().OUTAGE_SECONDS)
        waited = f"It has waited for its provider for {since(session.outage_since)}."
        end = f"this lasts another {until(give_up)}" if give_up > timezone.now() else "that try does"
        return f"{waited} {why_outage(session)} The turn fails if {end}."
    if session.last_error and session.due_at:
        failed = f"Attempt {session.attempts} of {options().MAX_ATTEMPTS}" if session.attempts else "The last try"
        attempt = f"{failed} failed: {session.last_error[:300]}"
        return f"{attempt} The next starts {_when(session.due_at)}."
    if requirement := _lacking(session, calls):
        return why_undeclared(requirement)
    if calls and turn.state == Turn.State.PARKED:
        return _parked(calls)
    if session.due_at and not session.lease_until:
        what = "Queued" if turn.state == Turn.State.QUEUED else "Ready to go on"
        return f"{what} for {since(session.due_at)}. It waits for a worker to take it."
    at_work = "built-in tool" if session.is_advanced else "tool"
    return f"Running for {since(turn.started_at or turn.created_at)}. The model or a {at_work} is at work."


def why_cancelled(session: Session) -> str:
    """Say how the end of a call above a child session cancelled it. Empty if no such call did."""
    call = session.parent_call
    if not (call and (event := call.result)) or event.source == TerminalEvent.Source.AGENT:
        return ""
    by = f" by {plain(event.actor)}" if event.actor else ""
    if event.source == TerminalEvent.Source.DEADLINE:
        return "A parent session's call timed out."
    if event.source == TerminalEvent.Source.CANCEL:
        ended = f"was cancelled{by}" if call.turn.state == Turn.State.CANCELLED else "ended"
        return why_cancelled(call.session) or f"A parent session's turn {ended}."
    return f"A parent session's call was resolved{by}."


def why_outage(session: Session) -> str:
    following = "is under way" if session.lease_until or not session.due_at else f"starts {_when(session.due_at)}"
    return f"{Truncator(session.last_error).chars(400)} The next try {following}."


def why_undeclared(requirement: Requirement) -> str:
    limit = duration(options().UNDECLARED_SECONDS)
    return f"No live worker declares {requirement}. Its work waits for one, and fails after {limit}."


def why_call(call: Call) -> str:
    if call.lease_until and call.lease_until < timezone.now():
        return (
            f"Its worker went silent {since(call.lease_until)} ago, while it ran. The next live worker deals with it."
        )
    return origin_of(call).words.why_call(call) or kind_of(call).words.why(call)


def what_became_of_result(call: Call) -> str:
    return origin_of(call).words.why_call(call)


def words_of(call: Call) -> CallWords:
    return kind_of(call).words


def time_left(call: Call) -> str:
    if (first := first_to_end(call)) is not call and first.deadline:
        return f"It is cancelled {_when(first.deadline)}, when {name_from_below(call, first)} times out."
    if (words := origin_of(call).words.time_left(call)) or not call.deadline:
        return words or "It has no deadline."
    if not kind_of(call).times_out:
        return f"It ends {_when(call.deadline)}."
    if call.deadline < timezone.now():
        return f"Its deadline passed {since(call.deadline)} ago."
    return f"It times out in {until(call.deadline)}."


def why_hook(hook: Hook, *, with_cause: bool = True) -> str:
    cause = Truncator(hook.last_error).chars(400) if with_cause else ""
    failures = f"It has failed {counted(hook.failures, 'time')}{cause and ': '}{cause.rstrip('.')}. "
    failures = failures if hook.failures else ""
    if hook.lease_until:
        return f"{cause} Restarting its worker stops it." if hook.is_slow and cause else f"{failures}It is running."
    return f"{failures}It runs {_when(hook.due_at)}." if hook.due_at else "It waits for an earlier hook of its session."


def urgency(call: Call) -> tuple[bool, bool, bool, datetime]:
    """Return a sort key that puts first the call that most needs a person."""
    return (
        call.state != Call.State.UNKNOWN,
        not kind_of(call).needs_person,
        not call.deadline,
        call.deadline or call.created_at,
    )


def why_failed(turn: Turn) -> str:
    """Describe a failed turn that later turns have gone past."""
    cause = Truncator(turn.error).chars(600)
    return f"{turn} failed {since(turn.ended_at or turn.created_at)} ago, and the session went on without it: {cause}"


def _is_late(session: Session, calls: list[Call]) -> bool:
    moments = [session.due_at, session.lease_until, *(at for call in calls for at in (call.deadline, call.lease_until))]
    return any(at < timezone.now() - LATE_AFTER for at in moments if at)


def _lacking(session: Session, calls: list[Call]) -> Requirement | None:
    """Return a requirement of the session's due work that no live worker meets, if there is one."""
    due = [(ADVANCE, "", "")] if session.due_at else []
    due += [(RUN_TOOL, call.name, call.kind) for call in calls if call.due_at]
    remote = [call for call in calls if hasattr(call, "delegation") and call.delegation.due_at]
    due += [(TEND_REMOTE, call.name, call.kind) for call in remote]
    workers = live_workers() if due else []
    requirements = (job_types()[task].requirement(session.agent, tool, kind) for task, tool, kind in due)
    return next(
        (requirement for requirement in requirements if requirement and requirement.is_lacked_by(workers)), None
    )


def _when(due_at: datetime) -> str:
    return f"in {until(due_at)}" if due_at > timezone.now() else "as soon as a worker takes it"


def _parked(calls: list[Call]) -> str:
    """Say what a parked turn waits for, with details of the call that most needs a person."""
    names = list(dict.fromkeys(call.name for call in calls))
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    call = min(calls, key=urgency)
    why = why_call(call) if len(names) == 1 else f"{call.name}: {why_call(call)}"
    parked = f"Parked for {since(min(call.created_at for call in calls))} on {', '.join(names[:NAMES_SHOWN])}{more}."
    return " ".join(filter(None, [parked, why, _rejections(calls), time_left(call)]))


def _rejections(calls: list[Call]) -> str:
    rejected = [each for call in calls for each in call.deliveries.all() if each.verdict == Delivery.Verdict.REJECTED]
    if not (count := sum(1 + each.unrecorded for each in rejected)):
        return ""
    causes = [f"status “{each.status}”" if each.status else each.reason.rstrip(".") for each in rejected]
    cause = causes[-1] if len(set(causes)) == 1 else f"for several reasons, such as {causes[-1]}"
    return f"{counted(count, 'callback')} {'was' if count == 1 else 'were'} rejected ({cause})."
