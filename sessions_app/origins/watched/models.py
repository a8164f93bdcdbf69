"""The models of watched servers, and of what their sessions and calls have beyond any other."""

from datetime import timedelta
from uuid import UUID

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from sessions_app.models import Call, ExactJSONField, Runtime, Session, Turn, Work, database_now
from sessions_app.models.table import Table

RUNTIME_LIMIT = timedelta(minutes=30)  # after which a runtime fails a tool call that no client has answered
UNLOADED_WAIT = timedelta(minutes=30)  # for a client program to reload a session whose turn has open requests
LOST_AFTER = timedelta(minutes=30)


class WatchedServer(Work):
    """The row of a declared `CopilotServer`.

    The worker that follows the server holds its lease. `last_error_code` is a `Trouble`, or `OWN_FAULT`.
    """

    name = models.CharField(max_length=64, unique=True)
    address = models.TextField()
    runtime = models.OneToOneField(Runtime, models.PROTECT, related_name="server")  # what was last negotiated
    steer = models.BooleanField(default=False)
    reads_unloaded = models.BooleanField(default=False)
    takes_answers = models.BooleanField(default=False)  # it is steered, and its CLI lets a second client answer
    heard_at = models.DateTimeField(null=True, blank=True)
    failing_since = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        pass

    @property
    def is_followed(self) -> bool:
        return bool(
            self.heard_at and self.lease_until and self.lease_until > timezone.now() and not self.last_error_code
        )

    @property
    def refusal(self) -> str:
        """The reason why Layover may not act on this server, or "" if it may."""
        return (
            ""
            if self.steer
            else f"Layover only watches the server {self.name}. To act on it, declare it with steer=True."
        )

    @property
    def is_lost(self) -> bool:
        """Whether the server has been silent for so long that an operator may end its turns here."""
        return database_now() - (self.heard_at or self.created_at) > LOST_AFTER


class WatchedSession(Table):
    """The watcher's position in one of a server's sessions, and what is waiting to be sent to it.

    The row outlives `prune`, so that a pruned session is not read in again.
    """

    server = models.ForeignKey(WatchedServer, models.CASCADE, related_name="sessions", db_index=False)
    remote_id = models.TextField()
    # None until it has a turn. Once pruned, it names a row that is gone.
    session = models.OneToOneField(
        Session, models.DO_NOTHING, null=True, blank=True, related_name="watch", db_constraint=False
    )
    # Its time in the server's list, when it was last read to its end.
    listed_at = models.DateTimeField(null=True, blank=True)
    last_event_id = models.TextField(blank=True)
    last_event_at = models.DateTimeField(null=True, blank=True)
    pruned_until = models.DateTimeField(null=True, blank=True)  # events up to then are not stored again
    ending = ExactJSONField(blank=True, default=dict)  # an `Ending` of the bridge, for its open turn
    presence = models.CharField(max_length=16, blank=True)  # a `Presence` of the bridge
    unloaded_at = models.DateTimeField(null=True, blank=True)
    has_unread = models.BooleanField(default=False)  # events that its CLI gives only once it is loaded
    failures = models.PositiveIntegerField(default=0)  # consecutive failures to read it
    failure = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True, blank=True)  # set while there is something to send
    # By the id of each turn to abort: who asked, and whether it is sent.
    aborts = ExactJSONField(blank=True, default=dict)
    sent_message_id = models.TextField(blank=True)  # of the last prompt that was sent from here

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["server", "remote_id"], name="layover_watched_once")]
        indexes = [
            models.Index(fields=["server"], condition=Q(due_at__isnull=False), name="layover_watched_due"),
            models.Index(fields=["server"], condition=Q(failures__gt=0), name="layover_watched_failing"),
            models.Index(fields=["server"], condition=Q(has_unread=True), name="layover_watched_unread"),
        ]

    @property
    def is_loaded(self) -> bool:
        return self.presence not in ("", "unloaded", "gone")

    def needs_abort(self, turn: Turn) -> bool:
        """Whether the turn is at work where Layover can reach it. If not, a cancel ends it here."""
        return bool(turn.started_at) and self.is_loaded and not self.server.is_lost

    def mark_to_send(self, **fields: object) -> None:
        """Have the watcher look for something to send. The caller holds the session's lock."""
        WatchedSession.objects.filter(pk=self.pk).update(due_at=Now(), **fields)


def watch_of(session_id: UUID) -> WatchedSession:
    return WatchedSession.objects.select_related("server").get(session=session_id)


class SeenEvent(Table):
    """The id of a watched session's event that has been stored. A reader may give an event twice."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+", db_index=False)
    event_id = models.TextField()

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["session", "event_id"], name="layover_event_seen_once")]


class WatchedCall(Table):
    """The extra fields of a watched session's call."""

    class Mode(models.TextChoices):
        """Who ends the call."""

        RECORDED = "recorded"  # the client program or the runtime, and Layover only records it
        STEERED = "steered"  # a permission that an operator may decide too, if they are first
        SERVED = "served"  # Layover, as for an agent's own call, and it sends the result to the server

    class Sending(models.TextChoices):
        """The state of Layover's answer to the server's request."""

        SENT = "sent"  # stored just before the answer is sent
        LOST = "lost"  # the request had ended by then

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="watched")
    mode = models.CharField(max_length=16, choices=Mode)
    asked_at = models.DateTimeField(null=True, blank=True)  # when the server asked its clients to run the tool
    announced_at = models.DateTimeField(null=True, blank=True)  # when a permission was found left open
    decision = ExactJSONField(null=True, blank=True)  # an operator's. The server decides whether it counts.
    sending = models.CharField(max_length=16, choices=Sending, blank=True)

    class Meta(Table.Meta):
        indexes = [models.Index(fields=["call"], condition=Q(sending="lost"), name="layover_watched_lost")]  # Overview

    @property
    def is_served(self) -> bool:
        return self.mode == self.Mode.SERVED

    def write(self, **fields: object) -> None:
        WatchedCall.objects.filter(pk=self.pk).update(**fields)
