"""A worker's claim on a row. Its fence keeps a worker that has lost the claim from writing."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from django.db.models import F, QuerySet

from sessions_app.conf import options
from sessions_app.models.work import Work, in_seconds

from .statements import updated
from .transactions import SHORT_LOCK_SECONDS

W = TypeVar("W", bound=Work)


def back_off(attempts: int, longest: float = 60) -> float:
    """Seconds to wait after so many failed attempts: 1, 2, 4 and so on."""
    return float(min(2 ** min(max(attempts - 1, 0), 30), longest))


class LeaseLost(Exception):
    """The row is no longer this worker's to write."""


@dataclass(frozen=True)
class Lease(Generic[W]):
    row: W  # as it was when taken

    @classmethod
    def take(cls, rows: QuerySet[W], row_id: object, **fields: Any) -> Self | None:
        """Lease the row if it is among `rows`. An attempt is counted now, in case it kills its worker."""
        taken = updated(
            rows.filter(pk=row_id),
            SHORT_LOCK_SECONDS,
            fence=F("fence") + 1,
            attempts=F("attempts") + 1,
            lease_until=in_seconds(options().LEASE_SECONDS),
            due_at=None,
            woken_at=None,
            **fields,
        )
        return cls(taken[0]) if taken else None

    def still_ours(self) -> QuerySet[W]:
        """The row, unless the lease has been released, or taken by another worker."""
        return type(self.row)._default_manager.filter(pk=self.row.pk, fence=self.row.fence, lease_until__isnull=False)

    def write(self, **fields: Any) -> W:
        """Put first in a transaction, it guards all the rest.

        Raises `LeaseLost` if the row is no longer ours, or is not in a state that leads to the `state` given.
        """
        if not (written := updated(self.still_ours(), **fields)):
            raise LeaseLost
        return written[0]

    def renew(self, **fields: Any) -> W:
        return self.write(lease_until=in_seconds(options().LEASE_SECONDS), **fields)
