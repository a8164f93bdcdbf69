"""Finding what wake-ups and dead workers left undone. Any number of sweepers may run at once."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from sessions_app import registry
from sessions_app.agents import Tool
from sessions_app.conf import options
from sessions_app.models import Call, Delegation, OutboundCallback, Session, TerminalEvent, Turn
from sessions_app.models.work import W, WorkQuerySet, in_seconds
from sessions_app.redaction import safe_traceback

from .leases import back_off
from .rows import lock_session
from .settle import settle
from .turns import end_turn
from .wake import ADVANCE, RETRY_MODEL, RUN_TOOL, SEND_CALLBACK, TEND_REMOTE, WakeUp

logger = logging.getLogger("layover")

BATCH = 500
REPEATABLE: list[tuple[WorkQuerySet[Any], str]] = [
    (Session.objects.filter(outage_since=None), ADVANCE),
    (Delegation.objects.all(), TEND_REMOTE),
    (OutboundCallback.objects.all(), SEND_CALLBACK),
    (Session.objects.in_outage(), RETRY_MODEL),
]

Send = Callable[[Iterable[WakeUp]], bool]


def sweep(send: Send) -> None:
    _mend(Call.objects.overdue(), _time_out)
    _mend(Call.objects.abandoned(), _reclaim)
    _wake(Call.objects.due(), RUN_TOOL, send)
    for rows, task in REPEATABLE:
        _wake(rows.due(), task, send)
        _wake(rows.abandoned(), task, send)


def _wake(rows: WorkQuerySet[W], task: str, send: Send) -> None:
    """A backlog is not sent again within one lease period, unless the broker refused it."""
    waiting = rows.not_woken_within(options().LEASE_SECONDS)
    ids = list(waiting.order_by("due_at").values_list("pk", flat=True)[:BATCH])
    if send((task, str(row_id)) for row_id in ids):
        for row_id in ids:  # one by one, so that no lock is held while waiting for another
            waiting.filter(pk=row_id).update(woken_at=Now())


def _mend(calls: QuerySet[Call], mend: Callable[[Call], None]) -> None:
    """Each in a transaction of its own, so that a row that fails holds up no other."""
    for call_id, session_id in calls.order_by("deadline").values_list("pk", "session_id")[:BATCH]:
        try:
            with transaction.atomic():
                lock_session(session_id)
                if call := calls.select_for_update().filter(pk=call_id).first():  # against a renewal
                    mend(call)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:
            logger.error("session=%s call=%s The sweeper failed:\n%s", session_id, call_id, safe_traceback(error))


def _time_out(call: Call) -> None:
    settle(call, TerminalEvent.Source.DEADLINE, ok=False)


def _reclaim(call: Call) -> None:
    """The handler's worker died or froze, and nobody knows how far it got."""
    tool = registry.find_tool(call.session.agent, call.name)
    if not (isinstance(tool, Tool) and tool.idempotent):
        logger.warning("session=%s call=%s The outcome of %s is unknown.", call.session_id, call.id, call.name)
        call.move(Call.State.UNKNOWN, lease_until=None)
    elif call.attempts < options().MAX_ATTEMPTS:
        call.move(Call.State.PENDING, lease_until=None, due_at=in_seconds(back_off(call.attempts)))
    else:
        error = f"Gave up on {call.name} after {call.attempts} attempts: its worker died or froze each time."
        end_turn(call.turn, Turn.State.FAILED, error=error)
