"""A worker's signs of life, written to its row for the console."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.utils import timezone

from sessions_app import models
from sessions_app.models.worker import BEAT_SECONDS

FORGOTTEN_AFTER = timedelta(days=1)


class Heartbeat:
    def __init__(self, worker_name: Callable[[], str]) -> None:
        self._worker_name = worker_name
        self._took_work_at: datetime | None = None
        self._written: models.Worker | None = None

    def took_work(self) -> None:
        self._took_work_at = timezone.now()

    def beat(self, *, stopped: bool = False) -> None:
        """Writes when something has changed, and otherwise every few seconds."""
        now, last = timezone.now(), self._written
        if not last:
            models.Worker.objects.filter(alive_at__lt=now - FORGOTTEN_AFTER).delete()
        elif not stopped and last.took_work_at == self._took_work_at and (now - last.alive_at).seconds < BEAT_SECONDS:
            return
        row = models.Worker(self._worker_name(), last.started_at if last else now, now, self._took_work_at, stopped)
        row.save()
        self._written = row
