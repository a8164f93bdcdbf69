"""Deciding which work gets a thread of Celery's pool, so that no agent and no kind of work can take them all."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from django.db import Error, InterfaceError, OperationalError, close_old_connections

from sessions_app import registry
from sessions_app.engine import wake
from sessions_app.engine.db.transactions import is_lock_timeout
from sessions_app.engine.stop_signal import StopSignal
from sessions_app.models import Session

from .backlog import BACKLOGS, PASSED_OVER_SECONDS, Waiting, passed_over
from .thread_shares import SOLE_AGENT, OutageShare, ThreadShare

logger = logging.getLogger("layover")

LOOK_AROUND_SECONDS = 0.25


class Pool:
    def __init__(self, perform: Callable[[str, str], None], stopping: StopSignal) -> None:
        self._perform = perform
        self.advance_share, self.handler_share, self.network_share = ThreadShare(), ThreadShare(), ThreadShare()
        self.outage_share = OutageShare(stopping)
        self._tasks: list[str] = []
        self._looked_around_at = 0.0

    def set_up(self, threads: int, tasks: list[str]) -> None:
        """If the worker advances sessions, slow work is kept to some of its threads, so that turns can resume."""
        self._tasks = tasks
        self.advance_share.width = self.handler_share.width = self.network_share.width = threads
        if wake.ADVANCE in tasks:
            self.handler_share.width, self.network_share.width = max(1, threads // 2), max(1, threads // 4)
            self.outage_share.set_widths(threads)

    def submit(self, task: str, row_id: str) -> None:
        """If the task's share of the threads is full, a thread in that share does it later."""
        agents = {agent.name for agent in registry.declared()}
        if len(agents) < 2 or task not in BACKLOGS:
            self._share_out(SOLE_AGENT, task, row_id)
            return
        with _left_to_sweeper_on_error(task, row_id):
            if waiting := BACKLOGS[task].find(row_id):
                for each in chain(self._passed_over(waiting, agents), [waiting]):
                    self._share_out(each.agent, each.task, each.row_id)

    def _passed_over(self, waiting: Waiting, agents: set[str]) -> Iterable[Waiting]:
        """A wake-up that comes late has stood in a long queue. Other agents' work need not stand behind it."""
        if waiting.seconds < PASSED_OVER_SECONDS or time.monotonic() - self._looked_around_at < LOOK_AROUND_SECONDS:
            return ()
        self._looked_around_at = time.monotonic()
        return passed_over(self._tasks, agents - {waiting.agent})

    def _share_out(self, agent: str, task: str, row_id: str) -> None:
        match task:
            case wake.ADVANCE:
                self.advance_share.run(agent, self._perform_in_pool, task, row_id)
            case wake.RETRY_MODEL:
                self.outage_share.run(agent, self._retry_model, row_id)
            case wake.RUN_TOOL:
                self.handler_share.run(agent, self._perform_in_pool, task, row_id)
            case _:
                self.network_share.run(agent, self._perform_in_pool, task, row_id)

    def _retry_model(self, session_id: str) -> None:
        self._perform_in_pool(wake.RETRY_MODEL, session_id)
        with suppress(Error):
            self.outage_share.after_try(failed=Session.objects.in_outage().filter(pk=session_id).exists())

    def _perform_in_pool(self, task: str, row_id: str) -> None:
        with _left_to_sweeper_on_error(task, row_id):
            self._perform(task, row_id)


@contextmanager
def _left_to_sweeper_on_error(task: str, row_id: str) -> Iterator[None]:
    close_old_connections()
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        what = "met a locked row" if is_lock_timeout(error) else "lost the database"
        logger.warning("%s(%s) %s, and is left to the sweeper: %s", task, row_id, what, error)
