"""Layover as the caller."""

from django.db import models
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .work import Work, WorkQuerySet


class Peer(models.Model):
    """A declared remote agent, as it last answered."""

    name = models.CharField(max_length=64)
    url = models.TextField("URL")
    protocol = models.PositiveSmallIntegerField(null=True)
    calls_back = models.BooleanField(default=False)
    refusal = models.TextField(blank=True)
    heard_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "remote agent"
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["name", "url"], name="layover_peer_address")]

    def __str__(self) -> str:
        return self.name


class DelegationQuerySet(WorkQuerySet["Delegation"]):
    pass


class Delegation(Work):
    """A remote call's session at its callee. It is due whenever there is something to send or to look for."""

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="delegation")
    peer = models.ForeignKey(Peer, models.PROTECT, null=True, related_name="delegations")
    remote_session_id = models.CharField(max_length=255, blank=True, db_index=True)
    calls_back = models.BooleanField(default=False)
    polls = models.PositiveIntegerField(default=0)
    held = ExactJSONField(null=True)  # {"error": …} of a failure that may be false
    last_error = models.TextField(blank=True)

    objects = DelegationQuerySet.as_manager()

    class Meta(Work.Meta):
        default_permissions = ()


class Notification(models.Model):
    """Progress that a callee or a job reported. It is only shown."""

    call = models.ForeignKey(Call, models.CASCADE, related_name="notifications")
    status = models.CharField(max_length=16)
    type = models.TextField(blank=True)
    data = ExactJSONField(null=True)
    received_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        default_permissions = ()
