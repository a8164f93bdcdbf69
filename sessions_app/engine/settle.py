"""The only way that a call ends."""

import logging
from contextlib import nullcontext
from typing import Any
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models.functions import Coalesce, Now

from sessions_app.models import Call, Delegation, Delivery, Session, TerminalEvent
from sessions_app.redaction import storable

from .statements import Change, insertion, together
from .wake import ADVANCE, TEND_REMOTE, wake

logger = logging.getLogger("layover")

DUE = {"due_at": Coalesce("due_at", Now())}  # a back-off that is under way is not cut short
MARK_DUE = Change(Session, **DUE)
MARK_SETTLED = Change(Call, state=Call.State.SETTLED, due_at=None, lease_until=None)


def mark_due(session_id: UUID) -> None:
    """Also locks the session's row."""
    Session.objects.filter(pk=session_id).update(**DUE)
    wake(ADVANCE, session_id)


def nudge_delegation(call_id: UUID, **fields: Any) -> None:
    Delegation.objects.filter(pk=call_id).update(due_at=Now(), woken_at=None, attempts=0, polls=0, **fields)
    wake(TEND_REMOTE, call_id)


def settle(
    call: Call,
    source: TerminalEvent.Source,
    *,
    ok: bool,
    output: Any = None,
    usage: dict[str, int] | None = None,
    actor: str = "",
    delivery: Delivery | None = None,
) -> bool:
    """Give a call its terminal event, with the delivery that brought it. False, and no change, if it has one."""
    event = TerminalEvent(call_id=call.id, source=source, ok=ok, output=storable(output), usage=usage, actor=actor)
    rows = [event, delivery] if delivery else [event]
    # A callee hears of its call's end, and of decisions on its approvals. A withdrawn approval has no decision.
    tells_callee = call.kind == Call.Kind.REMOTE or (call.parent_id and source != TerminalEvent.Source.CANCEL)
    try:
        with transaction.atomic() if tells_callee else nullcontext():
            together(MARK_DUE.to(call.session_id), *map(insertion, rows), MARK_SETTLED.to(call.id))
            if tells_callee:
                nudge_delegation(call.parent_id or call.id)
    except IntegrityError:
        if not TerminalEvent.objects.filter(call=call.id).exists():
            raise
        return False
    wake(ADVANCE, call.session_id)
    logger.info("session=%s turn=%s call=%s Settled by its %s.", call.session_id, call.turn_id, call.id, source)
    return True
