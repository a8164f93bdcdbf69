import uuid
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .session import Session, Turn
from .work import Work, WorkQuerySet

FAILING = Q(failures__gte=3) | Q(is_slow=True)


class HookQuerySet(WorkQuerySet["Hook"]):
    def failing(self) -> Self:
        return self.filter(FAILING)


class Hook(Work):
    """A run of `on_finished` or `on_waiting` that is still owed. Only a session's first is due."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="hooks", db_index=False)
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="+")
    call = models.ForeignKey(Call, models.CASCADE, null=True, blank=True, related_name="+")
    number = models.PositiveIntegerField()
    name = models.CharField(max_length=16)
    ending = ExactJSONField(null=True, blank=True)  # of a turn that failed, since a retry changes the turn's own row
    has_run = models.BooleanField(default=False)
    is_slow = models.BooleanField(default=False)  # it still runs, past its time
    failures = models.PositiveIntegerField(default=0)
    last_error = models.TextField(blank=True)
    last_error_code = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    objects = HookQuerySet.as_manager()

    class Meta(Work.Meta):
        ordering = ["number"]
        default_permissions = ()
        permissions = [("retry_hook", "Can run a failing hook again, or skip it")]
        indexes = [
            *Work.Meta.indexes,
            models.Index(fields=["failures"], condition=FAILING, name="layover_hook_failing"),
        ]
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="layover_hook_number")]

    def __str__(self) -> str:
        return f"{self.name} {str(self.id)[:8]}"
