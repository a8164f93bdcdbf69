from django.db import models
from django.db.models import Q
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .table import Table


class KeyedEvent(Table):
    """An event that was sent to a key. It is kept for a wait that is yet to open, and to tell a repeat of it."""

    key = models.CharField(max_length=255)
    event_id = models.CharField(max_length=255, blank=True)  # the id that its sender gave it
    ok = models.BooleanField()
    output = ExactJSONField(null=True, blank=True)  # until its waits have it
    size = models.PositiveBigIntegerField()  # of the output, in characters
    actor = models.TextField(blank=True)
    is_claimed = models.BooleanField()  # its deliveries name the waits that get it
    is_owed = models.BooleanField()  # some of those waits have yet to be settled
    expires_at = models.DateTimeField(db_index=True)

    class Meta(Table.Meta):
        ordering = ["id"]
        indexes = [
            models.Index(fields=["key", "size"], condition=Q(is_claimed=False), name="layover_keyed_unclaimed"),
            models.Index(fields=["id"], condition=Q(is_owed=True), name="layover_keyed_owed"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["key", "event_id"], condition=Q(event_id__gt=""), name="layover_keyed_once")
        ]


class Delivery(models.Model):
    """One request to a call's callback URL, or a keyed event. An event that settles several waits has one for each."""

    class Verdict(models.TextChoices):
        ACCEPTED = "accepted"
        DUPLICATE = "duplicate"
        CONFLICT = "conflict"
        LATE = "late"
        REJECTED = "rejected"
        HELD = "held"
        NOTED = "noted"
        EARLY = "early"

    # None for an unclaimed event.
    call = models.ForeignKey(Call, models.CASCADE, null=True, blank=True, related_name="deliveries")
    key = models.CharField(max_length=255, blank=True)
    event = models.ForeignKey(  # an event expires before its deliveries are pruned
        KeyedEvent,
        models.DO_NOTHING,
        null=True,
        blank=True,
        related_name="deliveries",
        db_constraint=False,
        db_index=False,
    )
    verdict = models.CharField(max_length=16, choices=Verdict)
    reason = models.TextField(blank=True)
    hint = models.TextField(blank=True)  # what the sender was told would be right
    status = models.TextField(blank=True)  # the event's own, such as a reserved one
    ok = models.BooleanField(null=True, blank=True)  # whether it reported a success or a failure, if it did either
    dialect = models.CharField(max_length=16, blank=True)
    body = models.TextField(blank=True)
    size = models.PositiveBigIntegerField(default=0)  # in characters; the body may be cut
    unrecorded = models.PositiveBigIntegerField(default=0)  # later ones with this verdict, past the cap
    received_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "deliveries"
        default_permissions = ["view"]
        permissions = [("deliver_event", "Can send keyed events")]
        indexes = [
            models.Index(fields=["-received_at", "-id"], name="layover_delivery_newest"),
            models.Index(fields=["verdict", "-received_at", "-id"], name="layover_delivery_verdict"),
            models.Index(fields=["event"], condition=Q(event__isnull=False), name="layover_delivery_event"),
            models.Index(fields=["key"], condition=Q(key__gt=""), name="layover_delivery_key"),
        ]

    def __str__(self) -> str:
        return f"Delivery {self.id}"

    @property
    def report(self) -> str:
        """What it said of its call, in a word."""
        return self.status if self.ok is None else "success" if self.ok else "failure"


class RejectedEvent(Delivery):
    """The console's name for rejected deliveries."""

    class Meta:
        proxy = True
        default_permissions = ["view"]


class UnknownTokenCount(Table):
    """Requests whose token belongs to no call. Nothing else about them is kept."""

    day = models.DateField(primary_key=True)
    count = models.PositiveBigIntegerField(default=0)
