"""The base class of Layover's tables."""

from collections.abc import Sequence
from typing import ClassVar

from django.db import models


class Table(models.Model):
    """A model with none of Django's stock permissions, since only the engine's verbs change its rows."""

    class Meta:
        abstract = True
        default_permissions: ClassVar[Sequence[str]] = ()


class OrderedTable(Table):
    """A table whose rows are read in the order in which they were added."""

    class Meta(Table.Meta):
        abstract = True
        ordering = ["id"]
