"""What a session's built-in tools changed in its folder, and what went wrong with keeping that."""

from typing import Self

from django.db import models
from django.db.models import Exists, OuterRef
from django.utils import timezone

from .fields import ExactJSONField
from .table import Table


class FolderSnapshot(Table):
    """The paths that changed since the session's last snapshot. `FolderHistory` reads and joins these rows."""

    session = models.ForeignKey("Session", models.CASCADE, related_name="+", db_index=False)
    number = models.PositiveIntegerField()
    changes = models.BinaryField()
    folder = ExactJSONField()  # its path on the worker that took the snapshot
    copy_id = models.CharField(max_length=32)  # of the copy in which commands last ran
    # Of a git checkout: the last commit that came from outside the session, and the one that is checked out.
    base_commit = models.CharField(max_length=64, blank=True)
    commit = models.CharField(max_length=64, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="layover_snapshot_number")]


class FileContent(Table):
    """One part of a file's bytes, compressed with zstd: alone, or as a delta against the same part of `base`."""

    session = models.ForeignKey("Session", models.CASCADE, related_name="+", db_index=False)
    digest = models.CharField(max_length=64)  # of the whole file
    part = models.PositiveIntegerField()
    base = models.CharField(max_length=64, blank=True)  # a digest, whose part is no delta itself
    data = models.BinaryField()

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["session", "digest", "part"], name="layover_content_once")]


class FolderNoticeQuerySet(models.QuerySet["FolderNotice"]):
    def problems(self) -> Self:
        return self.filter(code__in=FolderNotice.PROBLEMS)

    def unmended(self) -> Self:
        """Return the problems that no later notice has ended."""
        rows, later = self.problems(), FolderNotice.objects.filter(session=OuterRef("session"), pk__gt=OuterRef("pk"))
        for problem, ending in FolderNotice.PROBLEMS.items():
            rows = rows.exclude(Exists(later.filter(code=ending)), code=problem)
        return rows


class FolderNotice(Table):
    """Tells the model and the operator that a session's folder is not as its own steps left it."""

    class Code(models.TextChoices):
        NOT_STORED = "not_stored", "Files are not stored"
        NOT_REBUILT = "not_rebuilt", "The folder could not be rebuilt"
        STORED_AGAIN = "stored_again", "All files are stored again"
        REBUILT = "rebuilt", "The folder is right again"
        UNDONE = "undone", "A command's changes were undone"
        CHANGED_OUTSIDE = "changed_outside", "Files were changed from outside"

    PROBLEMS = {Code.NOT_STORED: Code.STORED_AGAIN, Code.NOT_REBUILT: Code.REBUILT}  # each with what ends it

    session = models.ForeignKey("Session", models.CASCADE, related_name="folder_notices")
    turn = models.ForeignKey("Turn", models.CASCADE, related_name="+")
    code = models.CharField(max_length=16, choices=Code)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    objects = FolderNoticeQuerySet.as_manager()

    class Meta(Table.Meta):
        ordering = ["id"]
        indexes = [models.Index(fields=["code", "created_at"], name="layover_notice_recent")]

    @property
    def is_problem(self) -> bool:
        return self.code in self.PROBLEMS
