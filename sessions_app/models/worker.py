from datetime import datetime
from typing import Self

from django.db import models
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.functional import cached_property

from sessions_app.conf import options

from .call import Call
from .table import Table
from .work import Work, WorkQuerySet, database_now

BEAT_SECONDS = 10


class WorkerQuerySet(models.QuerySet["Worker"]):
    def with_read_at(self) -> Self:
        """Annotate each row with the database's time, which saves `is_alive` a query."""
        return self.annotate(read_at=Now())


class Worker(Table):
    """A Celery worker's signs of life. One can be alive and yet take nothing from the queue."""

    name = models.CharField(max_length=255, primary_key=True)
    started_at = models.DateTimeField(default=timezone.now)
    alive_at = models.DateTimeField(default=timezone.now)
    took_work_at = models.DateTimeField(null=True, blank=True)
    stopped = models.BooleanField(default=False)
    tasks = models.JSONField(blank=True, default=list)  # the Celery tasks whose queues it reads
    # The agents that it declares, by name, with their tools' kinds and schemas.
    agents = models.JSONField(blank=True, default=dict)
    threads = models.PositiveIntegerField(default=0)  # or processes; 0 if it has no pool of a fixed size
    busy = models.PositiveIntegerField(default=0)
    is_full = models.BooleanField(default=False)  # further work has to wait for a thread

    objects = WorkerQuerySet.as_manager()

    class Meta(Table.Meta):
        ordering = ["stopped", "-alive_at"]

    @cached_property
    def read_at(self) -> datetime:
        """When the row was read, on the database's clock."""
        return database_now()

    @property
    def is_alive(self) -> bool:
        silence = (self.read_at - self.alive_at).total_seconds()
        return not self.stopped and silence < 3 * max(BEAT_SECONDS, options().SWEEP_SECONDS)


class HungHandlerQuerySet(WorkQuerySet["HungHandler"]):
    def leased(self) -> Self:
        return self.filter(lease_until__gte=Now())


class HungHandler(Work):
    """A handler that still runs after its call timed out or was cancelled. It is leased for as long as it does."""

    call = models.ForeignKey(Call, models.CASCADE, related_name="+")
    worker = models.CharField(max_length=255)
    since = models.DateTimeField(default=timezone.now)

    objects = HungHandlerQuerySet.as_manager()

    class Meta(Table.Meta):
        pass
