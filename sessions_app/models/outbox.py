"""The rows of Layover as the callee: its callers, and what it has to send to them."""

from urllib.parse import urlsplit

from django.db import models
from django.utils import timezone

from sdk_bridge.reports import Subscriber

from .fields import ExactJSONField
from .session import Session, Turn
from .states import Stateful
from .table import OrderedTable, Table
from .work import Work, WorkQuerySet


def _shown_host(url: str) -> str:
    """Return only a URL's host and port, since the rest may be secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


class Caller(Table):
    """The remote agent that started a session. No other may use the session through its protocol's routes."""

    session = models.OneToOneField(Session, models.CASCADE, primary_key=True, related_name="caller")
    identity = models.TextField()  # the primary key of its user
    name = models.TextField()
    protocol_name = models.CharField(max_length=16)
    protocol = models.PositiveSmallIntegerField()  # its version
    dialects = models.JSONField()
    session_name = models.TextField(blank=True)  # if it chose one in place of the id
    ended_at = models.DateTimeField(null=True, blank=True)


class InboundMessage(Table):
    """A caller's message with an id, which started a turn or answered one of its questions. A repeat finds it here."""

    key = models.CharField(max_length=64, primary_key=True)  # of its agent, its sender and its id
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="inbound_messages")
    message_id = models.TextField()
    digest = models.CharField(max_length=64)  # of all that it says
    exchange = ExactJSONField(null=True, blank=True)  # of an answer: the question's id and text, and its own text
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        ordering = ["created_at"]


class OutboundCallbackQuerySet(WorkQuerySet["OutboundCallback"]):
    """A queryset of outbound callbacks. The type checker needs a class for each model."""


class OutboundCallback(Work, Stateful):
    """A delegated turn's result, on its way to the caller. For subscribers, so is each status before that."""

    class State(models.TextChoices):
        WAITING = "waiting", "Waiting for the turn"
        SENDING = "sending"
        DELIVERED = "delivered"
        REFUSED = "refused"
        GIVEN_UP = "given_up", "Given up"

    TRANSITIONS = {
        State.WAITING: {State.SENDING},
        State.SENDING: {State.WAITING, State.SENDING, State.DELIVERED, State.REFUSED, State.GIVEN_UP},
        State.DELIVERED: {State.SENDING},
        State.REFUSED: {State.SENDING},
        State.GIVEN_UP: {State.SENDING},
    }

    turn = models.OneToOneField(Turn, models.CASCADE, primary_key=True, related_name="outbound")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    for_subscribers = models.BooleanField(default=False)
    url = models.TextField()  # it holds the caller's token. For subscribers, it is the first one's.
    call_id = models.TextField(db_index=True)
    subagent_name = models.TextField()
    protocol_name = models.CharField(max_length=16)
    dialects = models.JSONField()  # the one in use, and what to fall back to
    outcome = ExactJSONField(null=True, blank=True)  # written once, with the turn's end
    relayed = models.CharField(max_length=16, blank=True)  # the status that the caller was last told
    give_up_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    objects = OutboundCallbackQuerySet.as_manager()

    class Meta(Work.Meta):
        default_permissions = ["view"]
        permissions = [("resend_outboundcallback", "Can send an outbound callback again")]
        indexes = [*Work.Meta.indexes, models.Index(fields=["state", "-created_at"], name="layover_outbound_state")]

    def __str__(self) -> str:
        return f"Callback for {self.subagent_name[:64]}"

    @property
    def status(self) -> str:
        return self.get_state_display().lower()

    @property
    def host(self) -> str:
        return _shown_host(self.url)


class Subscription(Table):
    """An address that a caller wants to have told of its turn's status."""

    callback = models.ForeignKey(OutboundCallback, models.CASCADE, related_name="subscriptions", db_index=False)
    name = models.CharField(max_length=255)
    dialect = models.CharField(max_length=16)
    url = models.TextField()
    token = models.TextField(blank=True)
    scheme = models.TextField(blank=True)
    credentials = models.TextField(blank=True)
    told = models.TextField(blank=True)  # the key of the last status that it took, or refused
    has_refused = models.BooleanField(default=False)

    class Meta(Table.Meta):
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["callback", "name"], name="layover_subscription_name")]

    @property
    def host(self) -> str:
        return _shown_host(self.url)

    @property
    def subscriber(self) -> Subscriber:
        return Subscriber(self.name, self.dialect, self.url, self.token, self.scheme, self.credentials)


class OutboundAttempt(OrderedTable):
    callback = models.ForeignKey(OutboundCallback, models.CASCADE, related_name="tries")
    dialect = models.CharField(max_length=16)
    answer = models.TextField()
    made_at = models.DateTimeField(default=timezone.now)
