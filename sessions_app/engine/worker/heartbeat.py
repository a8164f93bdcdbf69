"""A worker's signs of life and what it declares, written to its row for the console and for other workers."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from sessions_app import models
from sessions_app.engine.declarations import declared_here
from sessions_app.models.worker import BEAT_SECONDS

FORGOTTEN_AFTER = timedelta(days=1)


class Load(NamedTuple):
    threads: int = 0
    busy: int = 0
    is_full: bool = False  # further work has to wait for a thread


class Heartbeat:
    def __init__(self, worker_name: Callable[[], str], load: Callable[[], Load] = Load) -> None:
        self._worker_name, self._load = worker_name, load
        self.started_at = timezone.now()
        self.tasks: list[str] = []  # those whose queues the worker reads
        self._took_work_at: datetime | None = None
        self._written: models.Worker | None = None

    def took_work(self) -> None:
        self._took_work_at = timezone.now()

    def beat(self, *, stopped: bool = False) -> None:
        """Writes when something has changed, and otherwise every few seconds."""
        now, last, load = timezone.now(), self._written, self._load()
        if not last:
            models.Worker.objects.filter(alive_at__lt=now - FORGOTTEN_AFTER).delete()
            models.HungHandler.objects.abandoned().delete()
        elif not stopped and self._is_unchanged(last, load) and (now - last.alive_at).seconds < BEAT_SECONDS:
            return
        agents = last.agents if last else declared_here()
        row = models.Worker(self._worker_name(), self.started_at, now, self._took_work_at, stopped, self.tasks, agents)
        row.threads, row.busy, row.is_full = load
        row.save()
        self._written = row

    def _is_unchanged(self, last: models.Worker, load: Load) -> bool:
        return (last.took_work_at, last.busy, last.is_full) == (self._took_work_at, load.busy, load.is_full)
