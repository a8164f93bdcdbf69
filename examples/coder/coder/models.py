from django.db import models


class Build(models.Model):
    """A job in the stand-in CI's queue. A real CI service keeps its own."""

    idempotency_key = models.CharField(max_length=200, unique=True)
    changes = models.JSONField()
    webhook_url = models.TextField()
    result = models.JSONField(null=True)
    is_reported = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
