"""The only way that a call ends. Of several outcomes, the unique constraint picks the first."""

import logging
from contextlib import nullcontext
from typing import Any

from django.db import IntegrityError

from sessions_app.engine.db.statements import Change, insertion, together
from sessions_app.engine.db.transactions import LOCK_SECONDS, limited_transaction
from sessions_app.engine.wake import ADVANCE, DUE, wake
from sessions_app.models import Call, Delivery, Session, TerminalEvent
from sessions_app.redaction import storable

logger = logging.getLogger("layover")

MARK_DUE = Change(Session, **DUE)
MARK_SETTLED = Change(Call, state=Call.State.SETTLED, due_at=None, lease_until=None)


def settle(
    call: Call,
    source: TerminalEvent.Source,
    *,
    ok: bool,
    output: Any = None,
    usage: dict[str, int] | None = None,
    actor: str = "",
    delivery: Delivery | None = None,
    lock_seconds: float = LOCK_SECONDS,
) -> bool:
    """Give a call its terminal event, with the delivery that brought it. False, and no change, if it has one."""
    event = TerminalEvent(call_id=call.id, source=source, ok=ok, output=storable(output), usage=usage, actor=actor)
    rows = [event, delivery] if delivery else [event]
    behaviour = call.behaviour
    try:
        with limited_transaction(lock_seconds) if behaviour.acts_once_settled else nullcontext():
            together(
                MARK_DUE.to(call.session_id), *map(insertion, rows), MARK_SETTLED.to(call.id), lock_seconds=lock_seconds
            )
            behaviour.once_settled(call, event)
    except IntegrityError:
        if not TerminalEvent.objects.filter(call=call.id).exists():
            raise
        return False
    wake(ADVANCE, call.session_id)
    logger.info("session=%s turn=%s call=%s Settled by its %s.", call.session_id, call.turn_id, call.id, source)
    return True
