from django.db import models
from django.utils import timezone

from .call import Call


class Delivery(models.Model):
    """One request to a call's callback URL."""

    class Verdict(models.TextChoices):
        ACCEPTED = "accepted"
        DUPLICATE = "duplicate"
        CONFLICT = "conflict"
        LATE = "late"
        REJECTED = "rejected"
        HELD = "held"
        NOTED = "noted"

    call = models.ForeignKey(Call, models.CASCADE, related_name="deliveries")
    verdict = models.CharField(max_length=16, choices=Verdict)
    reason = models.TextField(blank=True)
    hint = models.TextField(blank=True, db_default="", default="")  # what the sender was told would be right
    status = models.TextField(blank=True)  # the event's own, such as a reserved one
    ok = models.BooleanField(null=True)  # whether it reported a success or a failure, if it did either
    dialect = models.CharField(max_length=16, blank=True)
    body = models.TextField(blank=True)
    size = models.PositiveBigIntegerField(default=0)  # in characters; the body may be cut
    unrecorded = models.PositiveBigIntegerField(default=0)  # later ones with this verdict, past the cap
    received_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "deliveries"
        default_permissions = ["view"]
        indexes = [
            models.Index(fields=["-received_at", "-id"], name="layover_delivery_newest"),
            models.Index(fields=["verdict", "-received_at", "-id"], name="layover_delivery_verdict"),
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


class UnknownTokenCount(models.Model):
    """Requests whose token belongs to no call. Nothing else about them is kept."""

    day = models.DateField(primary_key=True)
    count = models.PositiveBigIntegerField(default=0)

    class Meta:
        default_permissions = ()
