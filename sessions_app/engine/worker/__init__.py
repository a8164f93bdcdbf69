"""The `Worker`, which does the work that rows are due for."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sessions_app.engine import wake
from sessions_app.engine.advance.cache import SessionCache
from sessions_app.engine.advance.run import advance
from sessions_app.engine.advance.supervisor import Supervisor
from sessions_app.engine.calls import handlers
from sessions_app.engine.calls.mcp_states import UnwantedConnections
from sessions_app.engine.calls.side_thread import TimeUp, run_limited
from sessions_app.engine.calls.user_code import current_agent
from sessions_app.engine.db.leases import Lease, LeaseLost
from sessions_app.engine.db.stages import run_all
from sessions_app.engine.remote import outbox
from sessions_app.engine.remote.caller import take_delegation_step
from sessions_app.engine.remote.subscribers import send_reports
from sessions_app.engine.stop_signal import StopSignal
from sessions_app.engine.workspaces.clearing import Clearer
from sessions_app.models import Delegation, Hook, OutboundCallback, Session
from sessions_app.redaction import piece_of_work

from .backlog import BACKLOGS
from .heartbeat import Heartbeat
from .hooks import RunningHooks
from .pool import CeleryPool, Pool
from .renewal import Renewer
from .running_advances import RunningAdvances
from .running_handlers import RunningHandlers
from .sweeper import sweep_until
from .undeclared import leave_if_undeclared
from .watchers import Watchers

logger = logging.getLogger("layover")


class Worker:
    """Owns its runtimes, loaded sessions, threads and stop signal. Making one starts nothing.

    It has no pool of its own. Celery's threads call `submit`, and the pytest fixture and `layover run` call `perform`.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name
        self.stopping = StopSignal()  # once set, it takes no more work, and hands back the turns that it has
        self.supervisor = Supervisor(self.name)
        self.cache = SessionCache()
        self.pool = Pool(self.perform, self.stopping)
        self.heartbeat = Heartbeat(self.name, self.pool.load)
        self.renewer = Renewer(each_round=self._look_after_running_work)
        self.advances = RunningAdvances()
        self.handlers = RunningHandlers(self.name, self.stopping, self.renewer.holding)
        self.clearer = Clearer()
        self.unwanted_mcp = UnwantedConnections()
        self.hooks = RunningHooks(self.renewer.holding)
        self.watchers = Watchers(self.name, self.stopping, self.renewer.holding)
        self.tasks: dict[str, Callable[[str], None]] = {
            wake.ADVANCE: self.advance,
            wake.RETRY_MODEL: self.advance,
            wake.RUN_TOOL: self.run_due_call,
            wake.TEND_REMOTE: self.step_delegation,
            wake.SEND_CALLBACK: self.send_callback,
            wake.RUN_HOOK: self.run_hook,
            wake.RELAY: outbox.send_progress,
        }

    def name(self) -> str:
        """Worked out each time, since each child of a prefork pool has its own copy of the worker."""
        return self._name or f"{socket.gethostname()}:{os.getpid()}"

    def join_pool(self, celery: CeleryPool, tasks: list[str]) -> None:
        """Of a Celery worker that reads the queues of these tasks."""
        self.pool.set_up(celery, tasks)
        self.heartbeat.tasks, self.renewer.stays_connected = tasks, True

    def start_sweeping(self) -> None:
        """On a thread outside the pool, so that it runs when every task thread is busy."""
        arguments = self.stopping, self.heartbeat, self._after_sweep
        threading.Thread(target=sweep_until, args=arguments, name="layover-sweep", daemon=True).start()

    def submit(self, task: str, row_id: str) -> None:
        """From one of Celery's threads."""
        self.pool.submit(task, row_id)

    def perform(self, task: str, row_id: str) -> None:
        """Now, in this thread."""
        if task in BACKLOGS and not self._takes(task, row_id):
            return
        try:
            self.tasks[task](row_id)
        except LeaseLost:
            logger.warning("%s(%s) lost its lease, so its work was dropped.", task, row_id)

    def advance(self, session_id: object) -> None:
        lease = Lease.take(Session, session_id)
        try:
            self._under_lease(lease, self._advance)
        except LeaseLost:
            logger.warning("session=%s Another worker took over, so this one's work was dropped.", session_id)
        self.cache.tidy()

    def run_due_call(self, call_id: object) -> None:
        self._under_lease(handlers.claim(call_id), self.handlers.run)

    def step_delegation(self, call_id: object) -> None:
        self._under_lease(Lease.take(Delegation, call_id), partial(self._talk, take_delegation_step))

    def send_callback(self, turn_id: object) -> None:
        lease = Lease.take(OutboundCallback, turn_id)
        send = send_reports if lease and lease.row.for_subscribers else outbox.send_callback
        self._under_lease(lease, partial(self._talk, send))

    def run_hook(self, hook_id: object) -> None:
        self._under_lease(Lease.take(Hook, hook_id), self.hooks.run)

    def _advance(self, lease: Lease[Session]) -> Lease[Session] | None:
        with self.advances.tracking(lease.row) as recheck:
            return advance(lease, self.supervisor, self.cache, self.stopping, recheck)

    def _look_after_running_work(self) -> None:
        run_all(
            self.handlers.look_for_ended_calls,
            self.advances.look_for_unwanted,
            self.unwanted_mcp.close,
            self.pool.connections.tidy,
        )

    def _talk(self, work: Callable[[Lease[Any]], None], lease: Lease[Any]) -> None:
        """To a peer, whose silence must not hold up a stop. Work that is left is done again once its lease expires."""
        with suppress(TimeUp):
            run_limited(partial(work, lease), self.stopping.is_overdue)

    def _after_sweep(self) -> None:
        run_all(self.supervisor.stop_spare, self.clearer.start_if_due, self._start_watchers)

    def _start_watchers(self) -> None:
        if wake.ADVANCE in self.heartbeat.tasks:  # a worker for handlers alone, or for a host's own tasks, does not
            self.watchers.start_due()

    def _takes(self, task: str, row_id: str) -> bool:
        """Work that it does not take stays due for another worker."""
        if not (waiting := BACKLOGS[task].find(row_id)):
            return False
        current_agent.set(waiting.agent)
        if self.stopping.is_set():
            BACKLOGS[task].have_woken_again(row_id)
            return False
        if waiting.need and self.handlers.too_many_hang(waiting.need):  # guard: hung handlers are limited
            return False
        if waiting.need and self.hooks.too_many_hang(waiting.need):
            return False
        return not leave_if_undeclared(waiting, self.heartbeat)  # guard: undeclared work is left

    def _under_lease(self, lease: Lease[Any] | None, work: Callable[[Lease[Any]], Lease[Any] | None]) -> None:
        """`work` may return a further lease to go on under."""
        while lease:
            with self.renewer.holding(lease), piece_of_work():
                lease = work(lease)
