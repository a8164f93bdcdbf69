"""Settling a call, which is the only way that one ends. Of several outcomes, the unique constraint picks the first."""

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from typing import Any

from django.db import IntegrityError
from django.db.models.functions import Coalesce, Now

from sessions_app.engine.db import (
    LOCK_SECONDS,
    MARK_SETTLED,
    insertions,
    limited_transaction,
    on_row,
    together,
    update_rows,
)
from sessions_app.engine.wake import ADVANCE, wake
from sessions_app.lock_waits import note_lock
from sessions_app.logs import logger
from sessions_app.models import Call, Delivery, Entry, Session, TerminalEvent
from sessions_app.redaction import storable

from .kind import CallKind
from .origin import kind_of, origin_of

SETTLED = "session=%s turn=%s call=%s Settled by its %s."


def settle(
    call: Call,
    source: TerminalEvent.Source,
    *,
    ok: bool,
    output: Any = None,
    usage: dict[str, int] | None = None,
    actor: str = "",
    may_have_run: bool = False,
    delivery: Delivery | None = None,
    at: datetime | None = None,
    lock_seconds: float = LOCK_SECONDS,
) -> bool:
    """Give a call its terminal event, with the delivery that brought it. False, and no change, if it has one."""
    event = TerminalEvent(call_id=call.id, source=source, ok=ok, output=storable(output), usage=usage, actor=actor)
    event.created_at, event.may_have_run = at or event.created_at, may_have_run
    rows = [event, Entry.of_call(call, Entry.Kind.CALL_SETTLED, created_at=event.created_at), *filter(None, [delivery])]
    kind, origin = kind_of(call), origin_of(call)
    # Unless its kind acts on it, settling takes one round trip, and needs no transaction around it.
    has_more, last = type(kind).once_settled is not CallKind.once_settled, on_row(MARK_SETTLED, call.id)
    note_lock(call.session_id)
    try:
        # guard: what follows a settling is in its transaction
        with limited_transaction(lock_seconds) if has_more else nullcontext():
            # guard: settling writes the session first
            together(*origin.settling(call), *insertions(*rows), last, lock_seconds=lock_seconds)
            kind.once_settled(call, event)
    except IntegrityError:
        if not TerminalEvent.objects.filter(call=call.id).exists():
            raise
        return False
    origin.after_settling(call)
    logger.info(SETTLED, call.session_id, call.turn_id, call.id, source)
    return True


def settle_together(calls: Sequence[Call], source: TerminalEvent.Source) -> None:
    """Settle many calls in four statements, as successes with no output.

    Their kinds must have nothing to do once they are settled.

    Their sessions must have an `AdvancedOrigin`. The caller has locked the calls and the sessions, and found the calls
    open.
    """
    Session.objects.filter(pk__in={call.session_id for call in calls}).update(due_at=Coalesce("due_at", Now()))
    TerminalEvent.objects.bulk_create(TerminalEvent(call_id=call.id, source=source, ok=True) for call in calls)
    Entry.objects.bulk_create(Entry.of_call(call, Entry.Kind.CALL_SETTLED) for call in calls)
    update_rows(Call.objects.filter(pk__in=[call.id for call in calls]), state=Call.State.SETTLED)
    for call in calls:
        wake(ADVANCE, call.session_id)
        logger.info(SETTLED, call.session_id, call.turn_id, call.id, source)
