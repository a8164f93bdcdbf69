"""Ending a turn. The caller holds the session's lock."""

import logging
from typing import Any

from django.db import transaction
from django.utils import timezone

from sessions_app.models import Call, TerminalEvent, Turn
from sessions_app.models.fields import printable
from sessions_app.redaction import without_secrets
from sessions_app.signals import turn_finished

from .outbox import post_result
from .settle import mark_due, settle

logger = logging.getLogger("layover")

ERROR_CHARACTERS = 4000


def error_text(error: object) -> str:
    return printable(without_secrets(str(error))[:ERROR_CHARACTERS])


def end_turn(turn: Turn, state: Turn.State, *, output: Any = None, error: str = "", actor: str = "") -> None:
    turn.move(state, output=output, error=error_text(error), ended_at=timezone.now())
    for call in Call.objects.filter(turn=turn).open():
        settle(call, TerminalEvent.Source.CANCEL, ok=False, actor=actor)
    post_result(turn)
    logger.info("session=%s turn=%s The turn is %s.", turn.session_id, turn.id, state)
    transaction.on_commit(lambda: turn_finished.send_robust(Turn, turn=turn))
    if Turn.objects.filter(session=turn.session_id).open().exists():
        mark_due(turn.session_id)
