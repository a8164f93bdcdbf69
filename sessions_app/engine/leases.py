"""Holding a row while a worker acts on it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from django.db import Error, connection
from django.db.models import F, QuerySet

from sessions_app.conf import options
from sessions_app.models.work import Work, in_seconds

from .statements import updated

logger = logging.getLogger("layover")

W = TypeVar("W", bound=Work)
RENEWALS_PER_LEASE = 4

stopping = threading.Event()  # this worker is shutting down, and hands back what it can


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
            fence=F("fence") + 1,
            attempts=F("attempts") + 1,
            lease_until=in_seconds(options().LEASE_SECONDS),
            due_at=None,
            woken_at=None,
            **fields,
        )
        return cls(taken[0]) if taken else None

    def held(self) -> QuerySet[W]:
        return type(self.row)._default_manager.filter(pk=self.row.pk, fence=self.row.fence, lease_until__isnull=False)

    def write(self, **fields: Any) -> W:
        """The fenced write. As the first statement of a transaction, it fences all the rest."""
        if not (written := updated(self.held(), **fields)):
            raise LeaseLost
        return written[0]

    def renew(self, **fields: Any) -> None:
        self.write(lease_until=in_seconds(options().LEASE_SECONDS), **fields)

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Renew from a thread outside the pool, so that only a dead or frozen worker loses its lease."""
        done = threading.Event()
        threading.Thread(target=self._renew_until, args=(done,), name="layover-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _renew_until(self, done: threading.Event) -> None:
        while not done.wait(options().LEASE_SECONDS / RENEWALS_PER_LEASE):
            try:
                self.renew()
            except LeaseLost:
                return
            except Error as error:
                logger.warning("Could not renew the lease on %s: %s", self.row.pk, error)
            finally:
                connection.close()
