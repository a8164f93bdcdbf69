"""The rows of Layover as the caller: remote agents, delegations to them, and what they report."""

from django.db import models
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .states import Stateful
from .table import OrderedTable
from .work import Work, WorkQuerySet


class Peer(models.Model):
    """A declared remote agent, as it last answered."""

    name = models.CharField(max_length=64)
    url = models.TextField("URL")
    protocol_name = models.CharField(max_length=16)
    protocol = models.PositiveSmallIntegerField(null=True, blank=True)  # its version
    calls_back = models.BooleanField(default=False)
    capabilities = models.TextField(blank=True)  # as it names them, if it does
    refusal = models.TextField(blank=True)
    heard_at = models.DateTimeField(default=timezone.now)
    # While it cannot be reached, or answers with errors of its own:
    failure = models.TextField(blank=True)
    failing_since = models.DateTimeField(null=True, blank=True)
    failed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "remote agent"
        default_permissions = ["view"]
        constraints = [models.UniqueConstraint(fields=["name", "url"], name="layover_peer_address")]

    def __str__(self) -> str:
        return self.name


class DelegationQuerySet(WorkQuerySet["Delegation"]):
    """A queryset of delegations. The type checker needs a class for each model."""


class Delegation(Work, Stateful):
    """A remote call's session at its callee. It is due whenever there is something to send or to look for.

    Only the worker that holds its lease moves its state. Others write what they have learnt, and make it due.
    """

    class State(models.TextChoices):
        UNSENT = "unsent"
        STARTED = "started"
        ENDING = "ending"  # the call is settled, and the callee has yet to be told
        ENDED = "ended"  # the callee has been told, or could not be

    TRANSITIONS = {
        State.UNSENT: {State.STARTED, State.ENDING},
        State.STARTED: {State.ENDING},
        State.ENDING: {State.ENDED},
        State.ENDED: set(),
    }

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="delegation")
    state = models.CharField(max_length=16, choices=State, default=State.UNSENT)
    peer = models.ForeignKey(Peer, models.PROTECT, null=True, blank=True, related_name="delegations")
    remote_session_id = models.CharField(max_length=255, blank=True, db_index=True)
    calls_back = models.BooleanField(default=False)
    # {"error": …} of a failure that may be false, or {"ok": true} for a success whose result has to be fetched.
    held = ExactJSONField(null=True, blank=True)
    # The time of the newest status that its callee has pushed, on the callee's clock.
    status_at = models.DateTimeField(null=True, blank=True)

    objects = DelegationQuerySet.as_manager()

    @property
    def has_succeeded(self) -> bool:
        return bool(self.held and self.held.get("ok"))


class ResultPiece(OrderedTable):
    """A part of a result that a callee has pushed. It is kept until the call ends, in case no poll gives the whole."""

    delegation = models.ForeignKey(Delegation, models.CASCADE, related_name="pieces")
    content = ExactJSONField()
    total = models.PositiveBigIntegerField()  # the characters of it and of those before it


class Notification(OrderedTable):
    """Progress that a callee or a job reported. It is only shown."""

    call = models.ForeignKey(Call, models.CASCADE, related_name="notifications")
    status = models.CharField(max_length=16)
    type = models.TextField(blank=True)
    data = ExactJSONField(null=True, blank=True)
    received_at = models.DateTimeField(default=timezone.now)
