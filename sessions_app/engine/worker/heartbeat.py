"""A worker's signs of life and what it declares, written to its row for the console and for other workers."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils.functional import cached_property

from sessions_app import models
from sessions_app.engine.requirements import declared_here
from sessions_app.models import database_now
from sessions_app.models.worker import BEAT_SECONDS

FORGOTTEN_AFTER = timedelta(days=1)


class Load(NamedTuple):
    threads: int = 0
    busy: int = 0
    is_full: bool = False  # further work has to wait for a thread


class Heartbeat:
    """Writes a worker's row. It keeps times on the monotonic clock, and converts them to the database's."""

    def __init__(
        self, worker_name: Callable[[], str], load: Callable[[], Load] = Load, tasks: Sequence[str] = ()
    ) -> None:
        self._worker_name, self._load = worker_name, load
        self.tasks = tasks  # those whose queues the worker reads
        self._began = time.monotonic()
        self._took_work: float | None = None
        self._written: models.Worker | None = None
        self._wrote = 0.0

    @cached_property
    def started_at(self) -> datetime:
        return database_now() - _since(self._began)

    def took_work(self) -> None:
        self._took_work = time.monotonic()

    def beat(self, *, stopped: bool = False) -> None:
        """Write the worker's row if something has changed, and otherwise every few seconds."""
        last, load, began = self._written, self._load(), time.monotonic()
        is_same = (
            last and (last.busy, last.is_full) == (load.busy, load.is_full) and (self._took_work or 0) <= self._wrote
        )
        if is_same and not stopped and began - self._wrote < BEAT_SECONDS:
            return
        took_work_ago, now = self._took_work and _since(self._took_work), database_now()
        if not last:
            models.Worker.objects.filter(alive_at__lt=now - FORGOTTEN_AFTER).delete()
            models.HungHandler.objects.abandoned().delete()
        row = models.Worker(
            name=self._worker_name(),
            started_at=self.started_at,
            alive_at=now,
            took_work_at=now - took_work_ago if took_work_ago else None,
            stopped=stopped,
            tasks=list(self.tasks),
            agents=last.agents if last else declared_here(),
            threads=load.threads,
            busy=load.busy,
            is_full=load.is_full,
        )
        row.save()
        self._written, self._wrote = row, began


def _since(moment: float) -> timedelta:
    return timedelta(seconds=time.monotonic() - moment)
