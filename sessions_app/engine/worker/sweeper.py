"""Finding passed deadlines, expired leases and lost wake-ups. Any number of sweepers may run at once.

A sweep waits for no row. One that is locked is left for a later sweep.
"""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine import log
from sessions_app.engine.background import BackgroundLoop
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.callbacks.deliveries import deliver_queued
from sessions_app.engine.calls.deadlines import time_out
from sessions_app.engine.calls.handler_results import settle_with_kept_result
from sessions_app.engine.calls.settle import settle_together
from sessions_app.engine.db import (
    SWEEP_LOCK_SECONDS,
    has_lost_database,
    limited_transaction,
    passing_over_locks,
    run_all,
    skipping_locked,
    update_unlocked,
)
from sessions_app.engine.jobs import StopSignal, job_types
from sessions_app.engine.wake import Publisher, WakeUp
from sessions_app.logs import logger
from sessions_app.models import Call, QueuedResult, Session, TerminalEvent, WorkQuerySet, in_seconds
from sessions_app.models.plugins import ADVANCED_ORIGINS
from sessions_app.redaction import safe_traceback

from .dead_handlers import reclaim
from .heartbeat import Heartbeat

BATCH = 500
SENT_TOGETHER = 50
ENDS_AS_TIMER = Q(wakes_at__lte=F("deadline"), origin__in=ADVANCED_ORIGINS)

Send = Callable[[Iterable[WakeUp]], bool]  # returns whether they were sent


class Sweeper(BackgroundLoop):
    """The thread that writes a worker's heartbeat and sweeps. It is outside the pool, so a full pool cannot stop it."""

    name, stays_connected = "layover-sweep", True

    def __init__(
        self, stopping: StopSignal, heartbeat: Heartbeat, each_round: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__()
        self._stopping, send = stopping, Publisher().send_or_give_up
        self._stages = heartbeat.beat, lambda: sweep(send, options().SWEEP_SECONDS / 2), each_round

    def is_needed(self) -> bool:
        return not self._stopping.is_set()

    def run_round(self) -> None:
        run_all(*self._stages)

    def pause(self) -> None:
        self._stopping.wait(options().SWEEP_SECONDS)


def sweep(send: Send, send_seconds: float = math.inf) -> None:
    """Run each stage of one sweep.

    A busy worker publishes slowly. Past `send_seconds`, most wake-ups are left, so that deadlines need not wait.
    """
    run_all(
        _deliver_queued_results,
        log.store_usage,
        _end_timers,
        inbox.settle_owed_waits,
        inbox.forget_expired_events,
        partial(_for_each, Call.objects.overdue().exclude(ENDS_AS_TIMER), _end_at_deadline),
        partial(_for_each, Call.objects.abandoned(), _reclaim),
        partial(_wake_all, send, send_seconds),
    )


def _deliver_queued_results() -> None:
    if QueuedResult.objects.exists():
        _for_each(Call.objects.filter(pk__in=QueuedResult.objects.values("call")), deliver_queued)
        QueuedResult.objects.filter(~Exists(Call.objects.filter(pk=OuterRef("call")))).delete()


def _end_at_deadline(call: Call) -> None:
    if not _take_stored_result(call):
        time_out(call)


def _reclaim(call: Call) -> None:
    if not _take_stored_result(call):
        reclaim(call)


def _take_stored_result(call: Call) -> bool:
    """Act on a handler's or a callback's result that came while the session was locked. False if none did."""
    if settle_with_kept_result(call):  # guard: a result is kept while its session is locked
        return True
    return deliver_queued(call)


def _end_timers() -> None:
    """End the timers that are due. If a batch fails, its timers end one by one, so that only the bad one is left."""
    try:
        _end_timers_together()
    except Exception as error:
        if not has_lost_database(error):
            _for_each(Call.objects.overdue().filter(ENDS_AS_TIMER), _end_at_deadline)
        raise


def _end_timers_together() -> None:
    """End the due timers in batches, since thousands may be set for the same moment."""
    timers = Call.objects.overdue().filter(ENDS_AS_TIMER).select_related("session")
    while timers.exists():
        with limited_transaction():
            # guard: timers are locked before they end together
            batch = list(skipping_locked(timers.only("turn", "session__fence").order_by("deadline"))[:BATCH])
            settle_together(batch, TerminalEvent.Source.TIMER)
        if len(batch) < BATCH:
            return


def _wake_all(send: Send, send_seconds: float) -> None:
    until, stages = time.monotonic() + send_seconds, []
    for task, job in job_types().items():
        stages.append(partial(_wake, job.rows().due(), task, send, until))
        if job.is_repeatable:
            stages.append(partial(_wake, job.rows().abandoned(), task, send, until))
    run_all(*stages)


def _wake(rows: WorkQuerySet[Any], task: str, send: Send, until: float) -> None:
    """Send wake-ups for these rows.

    A backlog is not sent again within one lease period, unless the broker refused it.
    """
    waiting = rows.filter(Q(woken_at=None) | Q(woken_at__lt=in_seconds(-options().LEASE_SECONDS)))
    ids = [row_id for (row_id,) in _first_unlocked(waiting.order_by("due_at").values_list("pk"))]
    for start in range(0, len(ids), SENT_TOGETHER):
        some = ids[start : start + SENT_TOGETHER]
        if not send((task, str(row_id)) for row_id in some):
            return
        with limited_transaction():
            update_unlocked(waiting.filter(pk__in=some), woken_at=Now())  # guard: only a waiting row is marked as woken
        if time.monotonic() >= until:
            return


def _for_each(calls: QuerySet[Call], act: Callable[[Call], object]) -> None:
    """Act on a batch of calls, each under its session's lock.

    Each has its own transaction, so that a row that fails holds up no other.
    """
    # With a column of the session, a call is also passed over if its session is locked.
    for call_id, session_id, _ in _first_unlocked(
        calls.order_by("deadline").values_list("pk", "session", "session__fence")
    ):
        try:
            with passing_over_locks(), limited_transaction(SWEEP_LOCK_SECONDS):
                # guard: the sweeper locks the session
                if not update_unlocked(Session.objects.filter(pk=session_id), fence=F("fence")):
                    continue
                # Renewing a lease and extending a deadline write the call without the session's lock.
                # guard: the sweeper locks the call
                # guard: the sweeper looks again
                call = skipping_locked(calls).filter(pk=call_id).first()
                if call:
                    act(call)
        except Exception as error:
            if has_lost_database(error):
                raise
            logger.error("session=%s call=%s The sweeper failed:\n%s", session_id, call_id, safe_traceback(error))


def _first_unlocked(rows: QuerySet[Any, Any]) -> list[Any]:
    """Return the first batch of rows that are not locked, however many locked ones come before them."""
    if not rows[:1]:
        return []
    with limited_transaction():
        return list(skipping_locked(rows)[:BATCH])  # guard: locked rows do not fill a batch
