"""The `Worker`, which does the work that rows are due for."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, InterfaceError, OperationalError, close_old_connections

from sessions_app.engine import wake
from sessions_app.engine.advance.cache import SessionCache
from sessions_app.engine.advance.run import advance
from sessions_app.engine.advance.supervisor import Supervisor
from sessions_app.engine.calls import handlers
from sessions_app.engine.db.leases import Lease, LeaseLost
from sessions_app.engine.remote import outbox
from sessions_app.engine.remote.caller import take_delegation_step
from sessions_app.models import Delegation, OutboundCallback, Session

from .heartbeat import Heartbeat
from .renewal import renewed
from .sweeper import sweep_until
from .thread_shares import OutageShare, ThreadShare

logger = logging.getLogger("layover")


class Worker:
    """Owns its runtimes, loaded sessions, threads and stop signal. Making one starts nothing.

    It has no pool of its own. Celery's threads call `submit`, and the pytest fixture and `layover run` call `perform`.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name
        self.stopping = threading.Event()  # once set, it takes no more work, and hands back the turns that it has
        self.supervisor = Supervisor(self.name)
        self.cache = SessionCache()
        self.heartbeat = Heartbeat(self.name)
        self.handler_share, self.network_share = ThreadShare(), ThreadShare()
        self.outage_share = OutageShare(self.stopping)
        self.tasks: dict[str, Callable[[str], None]] = {
            wake.ADVANCE: self.advance,
            wake.RETRY_MODEL: self.advance,
            wake.RUN_TOOL: self.run_due_call,
            wake.TEND_REMOTE: self.step_delegation,
            wake.SEND_CALLBACK: self.send_callback,
            wake.RELAY: outbox.send_progress,
        }

    def name(self) -> str:
        """Worked out each time, since each child of a prefork pool has its own copy of the worker."""
        return self._name or f"{socket.gethostname()}:{os.getpid()}"

    def start_sweeping(self) -> None:
        """On a thread outside the pool, so that it runs when every task thread is busy."""
        arguments = self.stopping, self.heartbeat
        threading.Thread(target=sweep_until, args=arguments, name="layover-sweep", daemon=True).start()

    def share_threads(self, threads: int) -> None:
        """Keep slow work to some of the pool's threads. The rest stay free to resume turns."""
        self.handler_share.width, self.network_share.width = max(1, threads // 2), max(1, threads // 4)
        self.outage_share.set_widths(threads)

    def submit(self, task: str, row_id: str) -> None:
        """From a pool's thread. If the task's share of the threads is full, a thread in that share does it later."""
        match task:
            case wake.ADVANCE:
                self._perform_in_pool(task, row_id)
            case wake.RETRY_MODEL:
                self.outage_share.run(self._retry_model, row_id)
            case wake.RUN_TOOL:
                self.handler_share.run(self._perform_in_pool, task, row_id)
            case _:
                self.network_share.run(self._perform_in_pool, task, row_id)

    def perform(self, task: str, row_id: str) -> None:
        """Now, in this thread."""
        if self.stopping.is_set() and task != wake.RELAY:  # other work stays due for another worker
            return
        try:
            self.tasks[task](row_id)
        except LeaseLost:
            logger.warning("%s(%s) lost its lease, so its work was dropped.", task, row_id)

    def advance(self, session_id: object) -> None:
        lease = Lease.take(Session.objects.ready(), session_id)
        try:
            _under_lease(lease, lambda lease: advance(lease, self.supervisor, self.cache, self.stopping))
        except LeaseLost:
            logger.warning("session=%s Another worker took over, so this one's work was dropped.", session_id)
        self.cache.tidy()

    def run_due_call(self, call_id: object) -> None:
        _under_lease(handlers.claim(call_id), lambda lease: lease.row.behaviour.when_due(lease))

    def step_delegation(self, call_id: object) -> None:
        _under_lease(Lease.take(Delegation.objects.ready(), call_id), take_delegation_step)

    def send_callback(self, turn_id: object) -> None:
        _under_lease(Lease.take(OutboundCallback.objects.ready(), turn_id), outbox.send_callback)

    def _retry_model(self, session_id: str) -> None:
        self._perform_in_pool(wake.RETRY_MODEL, session_id)
        with suppress(Error):
            self.outage_share.after_try(failed=Session.objects.in_outage().filter(pk=session_id).exists())

    def _perform_in_pool(self, task: str, row_id: str) -> None:
        close_old_connections()
        try:
            self.perform(task, row_id)
        except (OperationalError, InterfaceError) as error:
            logger.warning("%s(%s) lost the database, and is left to the sweeper: %s", task, row_id, error)


def _under_lease(lease: Lease[Any] | None, work: Callable[[Lease[Any]], Lease[Any] | None]) -> None:
    """`work` may return a further lease to go on under."""
    while lease:
        with renewed(lease):
            lease = work(lease)
