from datetime import timedelta

from django.db import models
from django.db.models import Q
from django.utils import timezone

from .fields import ExactJSONField
from .runtime import Runtime
from .session import Session
from .work import Work, WorkQuerySet, database_now

RUNTIME_LIMIT = timedelta(minutes=30)  # after which a runtime fails a tool call that no client has answered
UNLOADED_WAIT = timedelta(minutes=30)  # for an owner to load a session again, whose turn has open requests
LOST_AFTER = timedelta(minutes=30)


class WatchedServerQuerySet(WorkQuerySet["WatchedServer"]):
    pass


class WatchedServer(Work):
    """A `CopilotServer`. The worker that follows it holds its lease. Its error's code is a `Trouble`."""

    name = models.CharField(max_length=64, unique=True)
    address = models.TextField()
    runtime = models.OneToOneField(Runtime, models.PROTECT, related_name="server")  # what was last negotiated
    steer = models.BooleanField(default=False)
    reads_unloaded = models.BooleanField(default=False)
    takes_answers = models.BooleanField(default=False)  # it is steered, and its CLI lets a second client answer
    heard_at = models.DateTimeField(null=True, blank=True)
    failing_since = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    objects = WatchedServerQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    @property
    def is_followed(self) -> bool:
        return bool(
            self.heard_at and self.lease_until and self.lease_until > timezone.now() and not self.last_error_code
        )

    @property
    def is_lost(self) -> bool:
        """It has not been heard for so long that an operator may end its turns here."""
        return database_now() - (self.heard_at or self.created_at) > LOST_AFTER


class WatchedSession(models.Model):
    """How far one of a server's sessions has been read. It outlives `prune`, so that the session does not come back."""

    server = models.ForeignKey(WatchedServer, models.CASCADE, related_name="sessions", db_index=False)
    remote_id = models.TextField()
    # None until it has a turn. Once pruned, it names a row that is gone.
    session = models.OneToOneField(
        Session, models.DO_NOTHING, null=True, blank=True, related_name="watch", db_constraint=False
    )
    listed_at = models.DateTimeField(
        null=True, blank=True
    )  # its time in the server's list, when it was last read to its end
    last_event_id = models.TextField(blank=True)
    last_event_at = models.DateTimeField(null=True, blank=True)
    pruned_until = models.DateTimeField(null=True, blank=True)  # events up to then are not stored again
    ending = ExactJSONField(blank=True, default=dict)  # an `Ending` of the bridge, for its open turn
    presence = models.CharField(max_length=16, blank=True)  # a `Presence` of the bridge
    unloaded_at = models.DateTimeField(null=True, blank=True)
    has_unread = models.BooleanField(default=False)  # events that its CLI gives only once it is loaded
    failures = models.PositiveIntegerField(default=0)  # of reading it, in a row
    failure = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True, blank=True)  # set while there is something to send
    aborts = ExactJSONField(
        blank=True, default=dict
    )  # by the id of each turn to abort: who asked, and whether it is sent
    sent_message_id = models.TextField(blank=True)  # of the last prompt that was sent from here

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["server", "remote_id"], name="layover_watched_once")]
        indexes = [
            models.Index(fields=["server"], condition=Q(due_at__isnull=False), name="layover_watched_due"),
            models.Index(fields=["server"], condition=Q(failures__gt=0), name="layover_watched_failing"),
            models.Index(fields=["server"], condition=Q(has_unread=True), name="layover_watched_unread"),
        ]

    @property
    def is_loaded(self) -> bool:
        return self.presence not in ("", "unloaded", "gone")


class SeenEvent(models.Model):
    """The id of a watched session's event that has been stored. A reader may give an event twice."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+", db_index=False)
    event_id = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["session", "event_id"], name="layover_event_seen_once")]
