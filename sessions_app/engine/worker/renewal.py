"""Renewing a worker's leases while their work goes on, so that only a dead or frozen worker loses one."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from django.db.models import Q

from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.locks import update_unlocked
from sessions_app.engine.db.own_connection import own_connection
from sessions_app.engine.db.stages import run_all
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.models.work import in_seconds

RENEWALS_PER_LEASE = 4
LONGEST_ROUND_SECONDS = 0.5
BATCH = 200  # SQLite limits the depth of a condition

Holding = Callable[[Lease[Any]], AbstractContextManager[None]]  # a block in which a lease is renewed


class Renewer:
    """One thread for all of them. `each_round` runs there too."""

    def __init__(self, each_round: Callable[[], None]) -> None:
        self.stays_connected = False  # also while there is no lease, since a full server gives no new connection
        self._each_round = each_round
        self._lock = threading.Lock()
        self._held: dict[object, tuple[Lease[Any], float]] = {}
        self._thread: threading.Thread | None = None
        self._renewed_at = 0.0

    @contextmanager
    def holding(self, lease: Lease[Any]) -> Iterator[None]:
        with self._lock:
            self._held[key := object()] = lease, time.monotonic()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="layover-lease", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._held[key]

    def _run(self) -> None:
        while self._is_needed():
            pause = options().LEASE_SECONDS / RENEWALS_PER_LEASE
            with own_connection("Renewing leases", keep=self.stays_connected):
                run_all(partial(self._renew_if_due, pause), self._each_round)
            time.sleep(min(pause / 2, LONGEST_ROUND_SECONDS))

    def _renew_if_due(self, pause: float) -> None:
        if time.monotonic() - self._renewed_at >= pause / 2:
            renew(self._held_for(pause))
            self._renewed_at = time.monotonic()

    def _held_for(self, seconds: float) -> list[Lease[Any]]:
        with self._lock:
            return [lease for lease, since in self._held.values() if time.monotonic() - since >= seconds]

    def _is_needed(self) -> bool:
        with self._lock:
            if not (self._held or self.stays_connected):
                self._thread = None
            return self._thread is not None


def renew(leases: list[Lease[Any]]) -> None:
    """Those that were not renewed lately. A row that is locked is left for the next round, and holds up no other."""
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
