"""A worker's claim on a row. Its fence keeps a worker that has lost the claim from writing."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from django.db.models import QuerySet

from sessions_app.conf import options
from sessions_app.models import Work, in_seconds

from .locks import update_rows
from .statements import TAKE_LEASE, lease_row

W = TypeVar("W", bound=Work)


def back_off(attempts: int, longest: float = 60) -> float:
    """Return the exponential back-off after this many failed attempts: 1, 2, 4 seconds and so on."""
    return float(min(2 ** min(max(attempts - 1, 0), 30), longest))


class LeaseLost(Exception):
    """The row is no longer this worker's to write."""


@dataclass(eq=False)
class Lease(Generic[W]):
    row: W  # as it was when taken

    @classmethod
    def take(cls, model: type[W], key: object, sql: str = TAKE_LEASE) -> Self | None:
        """Lease the row with this id, if it is due or its lease has expired."""
        row = lease_row(model, key, sql)
        return cls(row) if row else None

    def still_ours(self) -> QuerySet[W]:
        """Select the row, unless the lease has been released, or taken by another worker."""
        # guard: the fence
        # guard: a released lease is over
        return type(self.row)._default_manager.filter(pk=self.row.pk, fence=self.row.fence, lease_until__isnull=False)

    def write(self, **fields: Any) -> None:
        """Update the row. As the first statement of a transaction, this guards all the rest.

        Raises `LeaseLost` if the row is no longer ours, or is not in a state that leads to the `state` given.
        """
        if not update_rows(self.still_ours(), **fields):
            raise LeaseLost

    def renew(self, **fields: Any) -> None:
        self.write(lease_until=in_seconds(options().LEASE_SECONDS), **fields)

    def release(self, fields: dict[str, Any], if_due: dict[str, Any]) -> bool:
        """End the lease, and write `fields`. If the row has become due meanwhile, write `if_due` and return True."""
        if update_rows(self.still_ours().filter(due_at=None), lease_until=None, woken_at=None, **fields):
            return False
        self.write(lease_until=None, woken_at=None, **if_due)
        return True

    def read(self) -> W:
        """Read the row as it is now."""
        return type(self.row)._default_manager.get(pk=self.row.pk)
