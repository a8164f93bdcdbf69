"""Recovering a call whose worker died or froze.

Nobody knows how far it got, so it is run again, or its outcome is marked unknown.
"""

from sessions_app.conf import options
from sessions_app.engine.calls.job import OUTCOME_UNKNOWN
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import back_off, held_by_others
from sessions_app.engine.errors import WORKER_DIED
from sessions_app.engine.turns import end_turn
from sessions_app.logs import logger
from sessions_app.models import Call, Session, TerminalEvent, Turn, in_seconds


def reclaim(call: Call) -> None:
    """Retry, give up or mark as unknown a running call whose lease has expired. The caller holds the session's lock."""
    if not kind_of(call).is_safe_to_repeat(call):
        logger.warning(OUTCOME_UNKNOWN, call.session_id, call.id, call.name)
        call.move(Call.State.UNKNOWN, lease_until=None)
    elif call.attempts < options().MAX_ATTEMPTS:
        call.move(Call.State.PENDING, lease_until=None, due_at=in_seconds(back_off(call.attempts)))
    else:
        error = f"Gave up on {call.name} after {call.attempts} attempts: its worker died or froze each time."
        if not call.session.is_advanced:  # the turn is another program's
            settle(call, TerminalEvent.Source.HANDLER, ok=False, output=error)
        elif not _parent_is_locked(call.session):  # guard: the sweeper does not wait for a child's parent
            # While the parent is locked, this is left to a later sweep.
            end_turn(call.turn, Turn.State.FAILED, error=error, code=f"{WORKER_DIED}:{call.name}")


def _parent_is_locked(session: Session) -> bool:
    """Try to lock the session's parent, and return True if another transaction holds it.

    This must not wait, since the caller holds the child's lock.
    """
    return bool(session.parent_id and held_by_others([session.parent_id]))
