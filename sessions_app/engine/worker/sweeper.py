"""Finding passed deadlines, expired leases and lost wake-ups. Any number of sweepers may run at once."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any

from django.db import Error, InterfaceError, OperationalError, connection, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine.db.locks import lock_session
from sessions_app.engine.wake import ADVANCE, RETRY_MODEL, RUN_TOOL, SEND_CALLBACK, TEND_REMOTE, Publisher, WakeUp
from sessions_app.models import Call, Delegation, OutboundCallback, Session
from sessions_app.models.work import W, WorkQuerySet
from sessions_app.redaction import safe_traceback

from .dead_handlers import reclaim
from .heartbeat import Heartbeat

logger = logging.getLogger("layover")

BATCH = 500
# Work that is safe to do again when its lease has expired, and its task.
REPEATABLE: list[tuple[WorkQuerySet[Any], str]] = [
    (Session.objects.filter(outage_since=None), ADVANCE),
    (Delegation.objects.all(), TEND_REMOTE),
    (OutboundCallback.objects.all(), SEND_CALLBACK),
    (Session.objects.in_outage(), RETRY_MODEL),
]

Send = Callable[[Iterable[WakeUp]], bool]  # returns whether they were sent


def sweep_until(stopping: threading.Event, heartbeat: Heartbeat) -> None:
    publisher = Publisher()
    while not stopping.is_set():
        try:
            heartbeat.beat()
            sweep(publisher.send)
        except Error as error:
            logger.warning("The sweeper cannot use the database: %s", error)
        except Exception as error:
            logger.error("The sweeper failed:\n%s", safe_traceback(error))
        finally:
            connection.close()  # a prefork pool may fork at any time, and must not inherit it
        stopping.wait(options().SWEEP_SECONDS)


def sweep(send: Send) -> None:
    _for_each(Call.objects.overdue(), lambda call: call.behaviour.at_deadline(call))
    _for_each(Call.objects.abandoned(), reclaim)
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


def _for_each(calls: QuerySet[Call], act: Callable[[Call], None]) -> None:
    """Each in a transaction of its own, so that a row that fails holds up no other."""
    for call_id, session_id in calls.order_by("deadline").values_list("pk", "session_id")[:BATCH]:
        try:
            with transaction.atomic():
                lock_session(session_id)
                # Renewing a lease and extending a deadline write the call without the session's lock.
                if call := calls.select_for_update().filter(pk=call_id).first():
                    act(call)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:
            logger.error("session=%s call=%s The sweeper failed:\n%s", session_id, call_id, safe_traceback(error))
