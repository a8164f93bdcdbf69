"""The hooks that a session is owed, in order. Each is written in the transaction of its change."""

from typing import Any
from uuid import UUID

from django.db.models import Max
from django.db.models.functions import Now

from sessions_app import registry
from sessions_app.models import Call, Hook, Turn, Worker

from .db.fetch import Id, fetch
from .db.locks import lock_session
from .db.transactions import LOCK_SECONDS, limited_transaction
from .declarations import Need
from .errors import Conflict
from .wake import RUN_HOOK, wake

IS_RESULT = "is_result"


def add_on_finished(turn: Turn) -> None:
    """The caller holds the session's lock."""
    if _has_hook(turn, "on_finished"):
        ending = {"state": turn.state, "output": turn.output, "error": turn.error, "ended_at": str(turn.ended_at)}
        ending["is_refused"] = turn.is_refused
        _add(turn, "on_finished", ending=ending if turn.state == Turn.State.FAILED else None)


def add_on_waiting(call: Call) -> None:
    """The caller holds the session's lock. A call that ended as it opened has not waited."""
    if _has_hook(call.turn, "on_waiting") and Call.objects.filter(pk=call.pk).open().exists():
        _add(call.turn, "on_waiting", call=call)


def add_is_result(call: Call) -> None:
    """Have a worker judge the bodies that are held for a call. The caller holds the session's lock."""
    _add(call.turn, IS_RESULT, call=call)


def run_again(hook: Hook | Id) -> None:
    """Now, and not after its pause."""
    hook = fetch(Hook, hook)
    if not Hook.objects.filter(pk=hook.pk, due_at__isnull=False).update(due_at=Now(), woken_at=None):
        raise Conflict(f"Nothing was changed: {hook} is running, or waits for an earlier hook.")
    wake(RUN_HOOK, hook.pk)


def remove(hook: Hook, lock_seconds: float = LOCK_SECONDS) -> None:
    """It has run, or an operator skips it. The session's next hook becomes due."""
    with limited_transaction(lock_seconds):
        lock_session(hook.session_id)  # guard: removing a hook locks its session
        Hook.objects.filter(pk=hook.pk).delete()
        _start_first(hook.session_id)


def _has_hook(turn: Turn, name: str) -> bool:
    """A process that lacks the agent goes by what the workers declare."""
    need = Need(RUN_HOOK, turn.session.agent, hook=name)
    if registry.find_declaration(need.agent):
        return need.is_met_here()
    return any(map(need.is_met_by, Worker.objects.all()))


def _add(turn: Turn, name: str, **fields: Any) -> None:
    last = Hook.objects.filter(session=turn.session_id).aggregate(last=Max("number", default=0))["last"]
    due_at = None if last else Now()
    hook = Hook.objects.create(
        session_id=turn.session_id, turn=turn, name=name, number=last + 1, due_at=due_at, **fields
    )
    if not last:
        wake(RUN_HOOK, hook.pk)


def _start_first(session_id: UUID) -> None:
    first = Hook.objects.filter(session=session_id).first()
    if first and Hook.objects.filter(pk=first.pk, due_at=None, lease_until=None).update(due_at=Now()):
        wake(RUN_HOOK, first.pk)
