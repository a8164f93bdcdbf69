"""Rows that workers act on."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Self, TypeVar

from django.db import connection, models
from django.db.models import Q
from django.db.models.expressions import Combinable
from django.db.models.functions import Now

from .table import Table

W = TypeVar("W", bound="Work")

# The database's clock in SQL, now and after an interval.
CLOCKS = {
    "postgresql": {"now": "statement_timestamp()", "later": "statement_timestamp() + %s"},
    "sqlite": {
        "now": "strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now')",
        "later": "strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now', %s || ' seconds')",
    },
}


@lru_cache(64)
def in_seconds(seconds: float) -> Combinable:
    """Return an expression for a time this far ahead on the database's clock, so workers' clocks need not agree."""
    return Now() + timedelta(seconds=seconds)


def database_now() -> datetime:
    """Read the database's clock, for a decision that is made in Python. In a query, use `Now()`."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {CLOCKS[connection.vendor]['now']}", [])
        return as_utc(cursor.fetchone()[0])


def as_utc(moment: datetime | str) -> datetime:
    """Convert a time from a raw query, which SQLite gives as text or without its zone."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class WorkQuerySet(models.QuerySet[W]):
    def due(self) -> Self:
        return self.filter(due_at__lte=Now(), lease_until=None)

    def abandoned(self) -> Self:
        return self.filter(lease_until__lt=Now())

    def ready(self) -> Self:
        """Select the rows that are due, or whose lease has expired. Use it for work that is safe to repeat."""
        return self.due() | self.abandoned()


class Work(Table):
    """A row that becomes due, and is then leased. Each lease has a higher fence, and its holder's writes check it."""

    due_at = models.DateTimeField(null=True, blank=True)
    woken_at = models.DateTimeField(null=True, blank=True)
    lease_until = models.DateTimeField(null=True, blank=True)
    fence = models.PositiveBigIntegerField(default=0)
    attempts = models.PositiveIntegerField(default=0)
    snoozes = models.PositiveIntegerField(default=0)  # runs that ended with a pause, and cost no attempt
    last_error = models.TextField(blank=True)
    last_error_code = models.TextField(blank=True)  # equal for failures with one cause

    class Meta(Table.Meta):
        abstract = True
        # For the sweeper, whose cost must not grow with the rows that only wait.
        indexes = [
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="lay_%(class)s_due"),
            models.Index(
                fields=["lease_until"],
                condition=Q(lease_until__isnull=False),
                name="lay_%(class)s_leased",
            ),
        ]
