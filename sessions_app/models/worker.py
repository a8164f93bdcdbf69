from django.db import models
from django.utils import timezone

from sessions_app.conf import options

BEAT_SECONDS = 10


class Worker(models.Model):
    """A Celery worker's signs of life. One can be alive and yet take nothing from the queue."""

    name = models.CharField(max_length=255, primary_key=True)
    started_at = models.DateTimeField(default=timezone.now)
    alive_at = models.DateTimeField(default=timezone.now)
    took_work_at = models.DateTimeField(null=True)
    stopped = models.BooleanField(default=False)

    class Meta:
        ordering = ["stopped", "-alive_at"]
        default_permissions = ()

    @property
    def is_alive(self) -> bool:
        silence = (timezone.now() - self.alive_at).total_seconds()
        return not self.stopped and silence < 3 * max(BEAT_SECONDS, options().SWEEP_SECONDS)
