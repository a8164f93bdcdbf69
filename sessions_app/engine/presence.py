"""A worker's record of its own life, for the console."""

from datetime import datetime, timedelta

from django.utils import timezone

from sessions_app.models import Worker
from sessions_app.models.worker import BEAT_SECONDS

from .runtimes import worker_name

FORGOTTEN_AFTER = timedelta(days=1)


class Presence:
    def __init__(self) -> None:
        self._took_work_at: datetime | None = None
        self._written: Worker | None = None

    def took_work(self) -> None:
        self._took_work_at = timezone.now()

    def beat(self, *, stopped: bool = False) -> None:
        """Writes when there is news, and otherwise every few seconds."""
        now, last = timezone.now(), self._written
        if not last:
            Worker.objects.filter(alive_at__lt=now - FORGOTTEN_AFTER).delete()
        elif not stopped and last.took_work_at == self._took_work_at and (now - last.alive_at).seconds < BEAT_SECONDS:
            return
        worker = Worker(worker_name(), last.started_at if last else now, now, self._took_work_at, stopped)
        worker.save()
        self._written = worker


presence = Presence()
