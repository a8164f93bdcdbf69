"""What the Copilot runtime itself has of a session. Only the origins that run on it read these rows."""

from django.db import models
from django.utils import timezone

from .session import Session, Turn
from .table import OrderedTable, Table


class Checkpoint(Table):
    """The next piece of the runtime's journal, compressed with zlib. Pieces join in fence order."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="checkpoints", db_index=False)
    fence = models.PositiveBigIntegerField()
    cut_at = models.PositiveBigIntegerField(null=True, blank=True)  # after a rewind: how many earlier bytes still count
    piece = models.BinaryField()
    notes = models.BinaryField(null=True, blank=True)  # the next piece of the gateway's notes, stored likewise
    # Seconds from the call's result being stored to the runtime getting it.
    resume_seconds = models.FloatField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        ordering = ["fence"]
        indexes = [models.Index(fields=["created_at"], name="layover_checkpoint_recent")]  # for the time to resume
        constraints = [models.UniqueConstraint(fields=["session", "fence"], name="layover_checkpoint_fence")]


class EventBatch(OrderedTable):
    """A list of the runtime's raw events, for `/events`. An event that its checkpoint has is only referred to."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+")
    turn = models.ForeignKey(Turn, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)
    fence = models.PositiveBigIntegerField()
    is_kept = models.BooleanField()  # False if its advance reached no checkpoint
    packed = models.BinaryField()  # see `origins/copilot/raw_events.py`
    last_id = models.BigIntegerField(null=True, blank=True)  # if its events have ids from an earlier release


class SharedValue(Table):
    """A large value that a session's raw events may repeat, such as its instructions, stored once under its hash."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+", db_index=False)
    digest = models.CharField(max_length=64)
    packed = models.BinaryField()  # its JSON, compressed with zlib

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["session", "digest"], name="layover_shared_value")]
