from decimal import Decimal
from typing import Any, Self

from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from sdk_bridge.copilot.events import TOOLS_CHANGED

from .fields import ExactJSONField, printable
from .session import Session, Turn
from .usage import NANO, SUMMED, USAGE


class Checkpoint(models.Model):
    """The next piece of the runtime's journal, compressed with zlib. Pieces join in fence order.

    A watched session has one, which is empty. It makes its events count as committed.
    """

    session = models.ForeignKey(Session, models.CASCADE, related_name="checkpoints", db_index=False)
    fence = models.PositiveBigIntegerField()
    piece = models.BinaryField()
    notes = models.BinaryField(
        null=True, blank=True
    )  # the next piece of the gateway's notes, compressed and joined likewise
    # Seconds from the call's result being stored to the runtime getting it.
    resume_seconds = models.FloatField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["fence"]
        default_permissions = ()
        indexes = [models.Index(fields=["created_at"], name="layover_checkpoint_recent")]  # for the time to resume
        constraints = [models.UniqueConstraint(fields=["session", "fence"], name="layover_checkpoint_fence")]


class EventQuerySet(models.QuerySet["Event"]):
    def committed(self) -> Self:
        """Leaves out the events of advances that reached no checkpoint."""
        return self.filter(Exists(Checkpoint.objects.filter(session=OuterRef("session"), fence=OuterRef("fence"))))


class Event(models.Model):
    """One of the runtime's events, for display. Restoring a session needs only checkpoints."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="events", db_index=False)
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="events")
    fence = models.PositiveBigIntegerField()
    event_id = models.TextField()
    type = models.TextField()
    data = ExactJSONField()
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    cost = models.BigIntegerField(
        null=True, blank=True
    )  # in billionths of a dollar, so that sums are exact on SQLite too
    created_at = models.DateTimeField(default=timezone.now)

    objects = EventQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        indexes = [
            models.Index(fields=["created_at", *SUMMED], condition=Q(type=USAGE), name="layover_usage_by_time"),
            models.Index(
                fields=["session", "created_at", *SUMMED], condition=Q(type=USAGE), name="layover_usage_by_session"
            ),
            # For the Overview.
            models.Index(fields=["created_at"], condition=Q(type=TOOLS_CHANGED), name="layover_tools_changed"),
        ]
        constraints = [models.UniqueConstraint(fields=["session", "event_id"], name="layover_event_once")]

    @classmethod
    def of(
        cls, event_id: str, type: str, data: dict[str, Any], *, dollars: Decimal | None = None, **fields: Any
    ) -> Self:
        """A row to save, with the tokens that the event counts."""
        usage = data if type == USAGE else {}
        tokens = {
            "input_tokens": token_count(usage.get("inputTokens")),
            "output_tokens": token_count(usage.get("outputTokens")),
        }
        cost = None if dollars is None else round(dollars / NANO)
        return cls(event_id=event_id, type=printable(type), data=data, cost=cost, **tokens, **fields)


def token_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else 0
