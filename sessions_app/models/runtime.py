from django.db import models
from django.db.models import Q
from django.utils import timezone

from .fields import ExactJSONField


class Runtime(models.Model):
    """One Copilot CLI process, and the protocol that its worker negotiated with it."""

    worker = models.TextField()
    cli_version = models.TextField("CLI version", blank=True)
    reported_protocol = ExactJSONField(null=True, blank=True)
    negotiated_protocol = models.PositiveSmallIntegerField(null=True, blank=True)
    refusal = models.TextField(blank=True)
    refusal_code = models.TextField(blank=True)
    started_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ["view"]
        constraints = [
            models.CheckConstraint(
                condition=Q(negotiated_protocol__isnull=False, refusal="")
                | (Q(negotiated_protocol=None) & ~Q(refusal="")),
                name="layover_runtime_negotiated_or_refused",
            )
        ]

    def __str__(self) -> str:
        return f"Copilot CLI {self.cli_version} on {self.worker}"
