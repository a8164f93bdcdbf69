"""Deciding which work gets a thread of Celery's pool, so that no agent and no kind of work can take them all."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from django.db import InterfaceError, OperationalError, close_old_connections

from sessions_app.declarations import registry
from sessions_app.engine import wake
from sessions_app.engine.db import WorkerPools, is_lock_timeout, pooled, release_connection
from sessions_app.engine.jobs import PASSED_OVER_SECONDS, TASKS, DueWork, Lane, StopSignal, job_types
from sessions_app.logs import logger
from sessions_app.models import Session

from .heartbeat import Load
from .thread_shares import SOLE_AGENT, UNLIMITED, OutageShare, Share, WaitingWork

LOOK_AROUND_SECONDS = 0.25
OUTAGE_PAUSE_SECONDS = 0.1
NEXT_IN_TURN = {wake.ADVANCE: wake.RUN_TOOL, wake.RETRY_MODEL: wake.RUN_TOOL, wake.RUN_TOOL: wake.ADVANCE}


@dataclass(frozen=True)
class CeleryPool:
    size: int = UNLIMITED  # its threads or processes
    has_threads: bool = False
    taken: Callable[[], int] = lambda: 0  # the tasks that it runs or has waiting, a host's too


class Pool:
    def __init__(self, perform: Callable[[str, str, DueWork | None], None], stopping: StopSignal) -> None:
        self._perform, self._stopping = perform, stopping
        self._celery, self._waiting = CeleryPool(), WaitingWork()
        self.connections = WorkerPools(stopping.is_set)
        self.handler_share, self.network_share, self.outage_share = Share(), Share(), OutageShare()
        lanes = {
            Lane.ADVANCE: Share(),
            Lane.OUTAGE: self.outage_share,
            Lane.HANDLER: self.handler_share,
            Lane.NETWORK: self.network_share,
        }
        self._shares = {name: lanes[task.lane] for name, task in TASKS.items()}
        self._tasks: list[str] = []
        self._looked_around_at = 0.0

    def set_up(self, celery: CeleryPool, tasks: list[str]) -> None:
        """Size the shares for this Celery pool.

        If the worker advances sessions, slow work is kept to some of its threads, so that turns can resume.
        """
        self._celery, self._tasks, threads = celery, tasks, celery.size
        self._waiting.whole_pool.width = self.handler_share.width = self.network_share.width = threads
        if wake.ADVANCE in tasks:
            self.handler_share.width, self.network_share.width = max(1, threads // 2), max(1, threads // 4)
            self.outage_share.set_widths(threads)

    def load(self) -> Load:
        """Return how busy the pool is. Retries during an outage wait on purpose, so they do not make a worker full."""
        size, taken = self._celery.size, self._celery.taken()
        is_waiting = self._waiting.waits_for(self._shares[wake.ADVANCE], self.handler_share, self.network_share)
        return Load(size, min(taken, size), taken >= size or is_waiting) if size < UNLIMITED else Load()

    def submit(self, task: str, row_id: str) -> None:
        """Queue a wake-up, and do whatever waiting work has room.

        If this work has none, a thread that finishes other work does it later.
        """
        with pooled(self.connections):
            self._waiting.run(partial(self._perform_in_pool, {(task, row_id): self._queue(task, row_id)}))

    def _queue(self, task: str, row_id: str) -> DueWork | None:
        """Queue a wake-up under its agent. Returns its row's facts, if they had to be read for that."""
        agents, waiting = {agent.name for agent in registry.declarations()}, None
        if len(agents) < 2 or task not in job_types():
            self._add(SOLE_AGENT, task, row_id)
        else:
            with _left_to_sweeper_on_error(task, row_id):
                if waiting := job_types()[task].find(row_id):
                    # guard: other agents go ahead of a burst
                    for each in (*self._passed_over(waiting, agents), waiting):
                        self._add(each.agent, each.job.task, each.row_id)
        return waiting

    def _add(self, agent: str, task: str, row_id: str) -> None:
        self._waiting.add(self._shares[task], agent, task, row_id)

    def _passed_over(self, waiting: DueWork, agents: set[str]) -> Iterable[DueWork]:
        """Return other agents' oldest due work, if this wake-up came late.

        It has then stood in a long queue, and their work need not stand behind it.
        """
        if waiting.seconds < PASSED_OVER_SECONDS or time.monotonic() - self._looked_around_at < LOOK_AROUND_SECONDS:
            return ()
        if self._celery.has_threads and not self.load().is_full:  # so it takes every wake-up at once
            return ()
        self._looked_around_at = time.monotonic()
        jobs = (job for task, job in job_types().items() if task in self._tasks)
        return (work for job in jobs for work in job.passed_over(agents - {waiting.agent}))

    def _perform_in_pool(self, read: dict[tuple[str, str], DueWork | None], agent: str, task: str, row_id: str) -> None:
        found = read.get((task, row_id))
        read.clear()  # it is fresh only for this thread's first piece of work
        with (
            wake.keeping_first(partial(self._may_skip_broker, agent, task)) as kept,
            _left_to_sweeper_on_error(task, row_id),
        ):
            self._perform(task, row_id, found)
            if task == wake.RETRY_MODEL:
                self._after_retry(row_id)
        for wake_up in kept:
            self._add(agent, *wake_up)

    def _may_skip_broker(self, agent: str, task: str, woken: str) -> bool:
        """Whether a turn's next piece of work may skip the broker, and so find its session loaded.

        It may not if other work waits.
        """
        if woken != NEXT_IN_TURN.get(task) or woken not in self._tasks:
            return False
        is_free = self._celery.has_threads and not (self._stopping.is_set() or self.load().is_full)
        return is_free and self._waiting.has_room(self._shares[woken], agent)

    def _after_retry(self, session_id: str) -> None:
        """Resize the outage share after a retry, and pause if it failed while others wait."""
        failed = Session.objects.in_outage().filter(pk=session_id).exists()
        self.outage_share.after_try(failed=failed)
        if failed and self._waiting.waits_for(self.outage_share):
            release_connection()
            self._stopping.wait(OUTAGE_PAUSE_SECONDS)


@contextmanager
def _left_to_sweeper_on_error(task: str, row_id: str) -> Iterator[None]:
    close_old_connections()
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        what = "met a locked row" if is_lock_timeout(error) else "lost the database"
        logger.warning("%s(%s) %s, and is left to the sweeper: %s", task, row_id, what, error)
    finally:
        release_connection()
