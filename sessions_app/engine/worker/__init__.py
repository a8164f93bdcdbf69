"""The `Worker`, which does the work that rows are due for."""

from typing import Any

from sessions_app.engine.db import LeaseLost
from sessions_app.engine.jobs import TASKS, DueWork, Host, JobType, current_agent
from sessions_app.logs import logger

from .heartbeat import Heartbeat
from .pool import CeleryPool, Pool
from .sweeper import Sweeper
from .undeclared import leave_if_undeclared


class Worker(Host):
    """Owns a process's services, background threads and stop signal. Making one starts nothing.

    It has no threads for jobs. Celery's call `submit`, and the pytest fixture and `layover run` call `perform`.
    """

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self.pool = Pool(self.perform, self.stopping)
        self.heartbeat = Heartbeat(self.name, self.pool.load, self.tasks)
        self.sweeper = Sweeper(self.stopping, self.heartbeat, self._after_sweep)

    def join_pool(self, celery: CeleryPool, tasks: list[str]) -> None:
        """Become part of a Celery worker that reads the queues of these tasks."""
        self.pool.set_up(celery, tasks)
        self.tasks[:], self.renewer.stays_connected = tasks, True

    def perform(self, task: str, row_id: str, found: DueWork | None = None) -> None:
        """Do a wake-up's work now, on this thread. `found` saves reading its row again."""
        try:
            if not isinstance(job := self[TASKS[task]], JobType):
                job.receive(row_id)
            elif (work := found or job.find(row_id)) and self._takes(job, work):
                current_agent.set(work.agent)
                job.receive(row_id, work.requirement)
        except LeaseLost:
            logger.warning("%s(%s) lost its lease to another worker, so its work was dropped.", task, row_id)

    def _after_sweep(self) -> None:
        self.pool.connections.tidy()
        self.for_each(lambda service: service.after_sweep)

    def _takes(self, job: JobType[Any], work: DueWork) -> bool:
        """Whether this worker takes the work. If not, it stays due for another."""
        if self.stopping.is_set():
            job.wake_again(work.row_id)
            return False
        if job.too_many_hang(work.requirement):  # guard: hung handlers are limited
            return False
        return not leave_if_undeclared(work, self.heartbeat)  # guard: undeclared work is left
