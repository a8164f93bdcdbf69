import uuid
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .session import Session, Turn
from .work import Work, WorkQuerySet

RUN_HOOK = "layover.run_hook"
HANGING = "hanging"  # the error code of a job that still runs past its time limit
FAILING = Q(attempts__gte=4) | Q(attempts=3, lease_until=None) | Q(last_error_code=HANGING)


class JobQuerySet(WorkQuerySet[Any]):
    def failing(self) -> Self:
        """Select the jobs that have failed three times, or that still run past their time limit."""
        return self.filter(FAILING)


class Job(Work):
    """Work for a session that has no row of its own, such as a hook. It is deleted once it is done."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.CharField(max_length=64)  # the Celery task of its type
    name = models.CharField(max_length=64, blank=True)
    session = models.ForeignKey(Session, models.CASCADE, related_name="jobs", db_index=False)
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="+")
    call = models.ForeignKey(Call, models.CASCADE, null=True, blank=True, related_name="+")
    arguments = ExactJSONField(null=True, blank=True)
    serial_key = models.CharField(max_length=64, blank=True)  # a session's jobs with the same key run in order
    number = models.PositiveIntegerField()
    has_run = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    objects = JobQuerySet.as_manager()

    class Meta(Work.Meta):
        ordering = ["number"]
        indexes = [*Work.Meta.indexes, models.Index(fields=["attempts"], condition=FAILING, name="layover_job_failing")]
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="layover_job_number")]

    def __str__(self) -> str:
        return f"{self.name or self.task} {str(self.id)[:8]}"

    @property
    def failures(self) -> int:
        return self.attempts - bool(self.lease_until and self.attempts)

    @property
    def is_slow(self) -> bool:
        return self.last_error_code == HANGING


class HookManager(models.Manager.from_queryset(JobQuerySet)):  # type: ignore[misc]
    def get_queryset(self) -> Any:
        return super().get_queryset().filter(task=RUN_HOOK)


class Hook(Job):
    """A run of a user's `on_finished`, `on_waiting` or `is_result` that has yet to succeed."""

    objects = HookManager()  # type: ignore[misc]

    class Meta:
        proxy = True
        default_permissions = ()
        permissions = [("retry_hook", "Can run a failing hook again, or skip it")]
