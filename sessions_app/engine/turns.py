"""Ending a turn: completed, failed or cancelled. The caller holds the session's lock, and its parent's."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.utils import timezone

from sdk_bridge.remote import ReportedUsage
from sessions_app.engine.db import OPEN_CALLS, OPEN_TURN, first_row, on_row
from sessions_app.logs import logger
from sessions_app.models import Call, Entry, TerminalEvent, Turn
from sessions_app.redaction import storable
from sessions_app.signals import turn_finished

from . import hooks, log
from .calls.origin import origin_of
from .calls.settle import settle
from .errors import code_of_message, error_text
from .jobs.user_code import send_on_commit
from .pubsub.sending import announce_change

ON_TURN_END: list[Callable[[Turn], None]] = []  # features' listeners, called in the transaction that ends a turn


def end_turn(
    turn: Turn,
    state: Turn.State,
    *,
    output: Any = None,
    error: str = "",
    code: str = "",
    actor: str = "",
    is_refused: bool = False,
) -> None:
    """End a turn now. `code` names the cause of its `error`, which needs none if it is a fixed sentence."""
    record_end(turn, state, timezone.now(), output=output, error=error, code=code, actor=actor, is_refused=is_refused)
    announce_end(turn)
    if first_row(OPEN_TURN, turn.session_id):
        origin_of(turn.session).go_on(turn.session_id)


def record_end(
    turn: Turn,
    state: Turn.State,
    at: datetime,
    *,
    output: Any,
    error: str,
    code: str,
    actor: str,
    is_refused: bool = False,
) -> None:
    turn.move(
        state,
        output=storable(output),
        error=error_text(error),
        error_code=error_text(code) or (error and code_of_message(error)),
        is_refused=is_refused,
        ended_at=at,
    )
    for call in Call.objects.raw(*on_row(OPEN_CALLS, turn.pk)):
        settle(call, TerminalEvent.Source.CANCEL, ok=False, actor=actor)
    log.append(Entry.of(turn, Entry.Kind.STATUS, {"state": state}, created_at=at), words=[turn.output, turn.error])


def announce_end(turn: Turn) -> None:
    for listener in ON_TURN_END:
        listener(turn)
    _settle_parent_call(turn)
    announce_change(turn.session)
    hooks.add_on_finished(turn)
    logger.info("session=%s turn=%s The turn is %s.", turn.session_id, turn.id, turn.state)
    send_on_commit(turn_finished, Turn, turn=turn)


def _settle_parent_call(turn: Turn) -> None:
    call_id = turn.session.parent_call_id
    if not (call := call_id and Call.objects.filter(pk=call_id).open().first()):
        return
    usage = ReportedUsage((spent := turn.usage).input_tokens, spent.output_tokens).wire()
    ok = turn.state == Turn.State.COMPLETED
    output = turn.output if ok else turn.error or "The agent's turn was cancelled."
    settle(call, TerminalEvent.Source.AGENT, ok=ok, output=output, usage=usage)
