import uuid
from typing import Any

from django.db import models
from django.db.models import Q

from .call import Call
from .session import Turn
from .table import Table


class AttachmentManager(models.Manager["StoredAttachment"]):
    def get_queryset(self) -> Any:
        """Defer the bytes and the text, so that they are read only when they are asked for."""
        return super().get_queryset().defer("content", "text")


class StoredAttachment(Table):
    """A file of a turn's prompt, or of a call's result."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # With no constraints in the database, a handler can store its files while another transaction holds the session.
    session = models.ForeignKey("Session", models.CASCADE, related_name="attachments", db_constraint=False)
    turn = models.ForeignKey(
        Turn, models.DO_NOTHING, null=True, blank=True, related_name="attachments", db_constraint=False
    )
    call = models.ForeignKey(
        Call, models.DO_NOTHING, null=True, blank=True, related_name="attachments", db_constraint=False
    )
    number = models.PositiveSmallIntegerField()
    name = models.TextField()
    media_type = models.TextField()  # as its sender gave it
    form = models.CharField(max_length=32, blank=True)  # "text", or the media type that its bytes show
    size = models.PositiveIntegerField()
    content = models.BinaryField()  # exactly as it was given
    text = models.TextField(blank=True)  # what a model reads of a text file or a spreadsheet
    left_out = models.TextField(blank=True)  # tells its sender what the model does not get, and why
    guessed_encoding = models.CharField(max_length=32, blank=True)  # of a text that is not Unicode

    objects = AttachmentManager()
    charset = ""  # as its sender named it. It is needed only until the file has been read, and is not stored.

    class Meta(Table.Meta):
        ordering = ["number"]
        verbose_name = "attachment"
        constraints = [
            models.CheckConstraint(
                condition=Q(turn=None, call__isnull=False) | Q(call=None, turn__isnull=False),
                name="layover_attachment_place",
            )
        ]

    @property
    def data(self) -> bytes:
        return bytes(self.content)

    @property
    def is_picture(self) -> bool:
        return self.form.startswith("image/")
