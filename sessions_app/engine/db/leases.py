"""A worker's claim on a row. Its fence keeps a worker that has lost the claim from writing."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Self, TypeVar

from django.db.models import F, QuerySet

from sessions_app.conf import options
from sessions_app.models.compiled import Compiled, Rows
from sessions_app.models.work import Work, WorkQuerySet, in_seconds

from .statements import updated
from .transactions import SHORT_LOCK_SECONDS

W = TypeVar("W", bound=Work)
COUNTED = {"fence": F("fence") + 1, "attempts": F("attempts") + 1}  # guard: each lease has a higher fence


def back_off(attempts: int, longest: float = 60) -> float:
    """Seconds to wait after so many failed attempts: 1, 2, 4 and so on."""
    return float(min(2 ** min(max(attempts - 1, 0), 30), longest))


class LeaseLost(Exception):
    """The row is no longer this worker's to write."""


@dataclass(frozen=True)
class Lease(Generic[W]):
    row: W  # as it was when taken

    @classmethod
    def take(cls, row: QuerySet[W] | Rows[W], **fields: Any) -> Self | None:
        """Lease the row, if the query finds it. An attempt is counted now, in case it kills its worker."""
        taken = updated(
            row,
            SHORT_LOCK_SECONDS,
            **COUNTED,
            lease_until=in_seconds(options().LEASE_SECONDS),
            due_at=None,
            woken_at=None,
            **fields,
        )
        return cls(taken[0]) if taken else None

    def still_ours(self) -> QuerySet[W]:
        """The row, unless the lease has been released, or taken by another worker."""
        return _leased(type(self.row)).build(self.row.pk, self.row.fence)

    def write(self, **fields: Any) -> W:
        """Put first in a transaction, it guards all the rest.

        Raises `LeaseLost` if the row is no longer ours, or is not in a state that leads to the `state` given.
        """
        written: list[W] = updated(_leased(type(self.row))(self.row.pk, self.row.fence), **fields)
        if not written:
            raise LeaseLost
        return written[0]

    def renew(self, **fields: Any) -> W:
        return self.write(lease_until=in_seconds(options().LEASE_SECONDS), **fields)


@cache
def if_ready(model: type[W]) -> Compiled[W]:
    """The row with a given id, if it is due or its lease has expired."""
    return Compiled(lambda key: WorkQuerySet(model).ready().filter(pk=key))


@cache
def _leased(model: type[W]) -> Compiled[W]:
    # guard: the fence
    # guard: a released lease is over
    return Compiled(lambda key, fence: model._default_manager.filter(pk=key, fence=fence, lease_until__isnull=False))
