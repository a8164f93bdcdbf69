"""Renewing a worker's leases while their work goes on, so that only a dead or frozen worker loses one."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db.models import Q

from sessions_app.conf import options
from sessions_app.engine.background import BackgroundLoop
from sessions_app.engine.db import Lease, limited_transaction, run_all, update_unlocked
from sessions_app.models import in_seconds

RENEWALS_PER_LEASE = 4
LONGEST_ROUND_SECONDS = 0.5
BATCH = 200  # SQLite limits the depth of a condition


class Renewer(BackgroundLoop):
    """The one thread that renews all of a worker's leases. `each_round` runs there too."""

    name = "layover-lease"

    def __init__(self, each_round: Callable[[], None]) -> None:
        super().__init__()
        self._each_round = each_round
        self._held: dict[object, tuple[Lease[Any], float]] = {}
        self._renewed_at = 0.0

    @contextmanager
    def holding(self, lease: Lease[Any]) -> Iterator[None]:
        """Keep the lease renewed during the block."""
        self._held[key := object()] = lease, time.monotonic()
        self.start()
        try:
            yield
        finally:
            del self._held[key]

    def is_needed(self) -> bool:
        return bool(self._held or self.stays_connected)

    def run_round(self) -> None:
        run_all(self._renew_if_due, self._each_round)

    def pause(self) -> None:
        time.sleep(min(options().LEASE_SECONDS / RENEWALS_PER_LEASE / 2, LONGEST_ROUND_SECONDS))

    def _renew_if_due(self) -> None:
        period, now = options().LEASE_SECONDS / RENEWALS_PER_LEASE, time.monotonic()
        if now - self._renewed_at >= period / 2:
            renew([lease for lease, since in self._held.copy().values() if now - since >= period])
            self._renewed_at = time.monotonic()


def renew(leases: list[Lease[Any]]) -> None:
    """Extend those of these leases that were not renewed lately.

    A locked row is left for the next round, and holds up no other.
    """
    by_model = defaultdict(list)
    for lease in leases:
        by_model[type(lease.row)].append(Q(pk=lease.row.pk, fence=lease.row.fence))
    run_all(*(partial(_renew_rows, model, rows) for model, rows in by_model.items()))


def _renew_rows(model: Any, rows: list[Q]) -> None:
    seconds = options().LEASE_SECONDS
    ageing = model.objects.filter(lease_until__lt=in_seconds(seconds - seconds / RENEWALS_PER_LEASE))
    for start in range(0, len(rows), BATCH):
        ours = ageing.filter(Q(*rows[start : start + BATCH], _connector=Q.OR))
        with limited_transaction():
            update_unlocked(ours, lease_until=in_seconds(seconds))  # guard: a renewal waits for no row
