"""A pool of the database driver's connections, which a worker's many threads share."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from sessions_app.conf import options
from sessions_app.logs import logger

POLL_SECONDS = 0.1
RECONNECT_SECONDS = 0.5  # between two tries, while the server has no connection to spare
TRUSTED_SECONDS = 1.0  # a connection that has been idle for longer is tested first
LIFE_SECONDS = 600.0  # so that a failover or a change of settings reaches every connection
IS_CROWDED = "SELECT sum(numbackends) > 0.75 * current_setting('max_connections')::int FROM pg_stat_database"


@dataclass(eq=False)
class _Pooled:
    connection: Any = None  # the driver's. None while it is being opened.
    group: Hashable = None
    opened_at: float = field(default_factory=time.monotonic)
    taken_at: float = 0
    returned_at: float = 0

    def query(self, sql: str) -> Any:
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            value = cursor.description and cursor.fetchone()[0]
        self.connection.rollback()
        return value

    def close(self) -> None:
        with suppress(Exception):
            self.connection.close()


class ConnectionPool:
    """Lends up to `WORKER_CONNECTIONS` connections at once. Other threads wait, as they do while the server is full.

    A connection that has been out for `slow_seconds` stops counting, so that slow holders cannot stall the rest. A
    group of holders then gets further ones only while a quarter of the server's connections stay free for others.
    """

    def __init__(self, slow_seconds: float, reset_sql: str = "") -> None:
        """Make an empty pool. `reset_sql` is run on each connection that comes back."""
        self._slow_seconds, self._reset_sql = slow_seconds, reset_sql
        self._idle: deque[_Pooled] = deque()  # the most recently used is last
        self._inherited: list[_Pooled] = []  # a parent's, which a forked process may neither use nor close
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._inherited, self._idle = [*self._inherited, *self._idle], deque()
        self._lent: dict[BaseDatabaseWrapper, _Pooled] = {}
        self._changed = threading.Condition()
        self._refused_until = self._crowded_until = 0.0

    def take(
        self, database: BaseDatabaseWrapper, connect: Callable[[], Any], group: Hashable, gives_up: Callable[[], bool]
    ) -> Any:
        """Wait for an idle connection, or else one from `connect`. Once it `gives_up`, a server's refusal is raised."""
        while True:
            pooled, is_extra = self._wait_for_turn(database, group, gives_up)
            try:
                if self._is_ready(pooled) if pooled.connection else self._open(pooled, connect, is_extra):
                    return pooled.connection
            except database.Database.OperationalError as error:  # type: ignore[attr-defined]
                if not self._refused_until:
                    logger.warning("The database gives no connection, so work waits for one: %s", error)
                self._refused_until = time.monotonic() + RECONNECT_SECONDS
                if gives_up():
                    raise
            pooled.close()

    def give_back(self, database: BaseDatabaseWrapper) -> None:
        """Take a connection out of Django's wrapper, which must be in no transaction. Its next query takes another."""
        if not (pooled := self._lent.get(database)):
            return None
        if database.connection and database.errors_occurred and not database.is_usable():
            self.close_idle()  # what broke this one has most likely broken them all
            database.close()
        is_kept = database.connection and time.monotonic() - pooled.opened_at < LIFE_SECONDS and self._reset(pooled)
        database.connection, pooled.returned_at = None, time.monotonic()
        with self._changed:
            del self._lent[database]
            self._changed.notify()
            if is_kept and len(self._idle) < options().WORKER_CONNECTIONS:
                return self._idle.append(pooled)
        return pooled.close()

    def close_idle(self, idle_seconds: float = 0, keep: int = 0) -> None:
        """Close the connections that have been idle for this long, except for the `keep` most recently used."""
        with self._changed:
            while len(self._idle) > keep and time.monotonic() - self._idle[0].returned_at >= idle_seconds:
                self._idle.popleft().close()

    def _wait_for_turn(
        self, database: BaseDatabaseWrapper, group: Hashable, gives_up: Callable[[], bool]
    ) -> tuple[_Pooled, bool]:
        """Return an idle connection or a place for a new one, and whether the server must have room to spare."""
        limit = options().WORKER_CONNECTIONS
        with self._changed:
            self._lent.pop(database, None)
            while True:
                now = time.monotonic()
                out = [each for each in self._lent.values() if not getattr(each.connection, "closed", False)]
                is_extra = len(out) >= limit and any(each.group == group for each in out)
                # On a crowded server, a group that took over the others' connections would in the end have them all.
                idle = [each for each in self._idle if each.group == group or not (is_extra and self._crowded_until)]
                has_place = sum(now - each.taken_at < self._slow_seconds for each in out) < limit
                if idle:
                    self._idle.remove(pooled := idle[-1])
                    break
                if has_place and now >= max(0 if gives_up() else self._refused_until, is_extra * self._crowded_until):
                    self._refused_until = self._refused_until and now + RECONNECT_SECONDS  # the others go on waiting
                    pooled = _Pooled()
                    break
                self._changed.wait(POLL_SECONDS)
            self._lent[database], pooled.group, pooled.taken_at = pooled, group, now
        return pooled, is_extra and database.vendor == "postgresql"

    def _open(self, pooled: _Pooled, connect: Callable[[], Any], is_extra: bool) -> bool:
        pooled.connection, self._refused_until = connect(), 0
        if is_extra:
            self._crowded_until = time.monotonic() + RECONNECT_SECONDS if pooled.query(IS_CROWDED) else 0
        return not (is_extra and self._crowded_until)

    def _is_ready(self, pooled: _Pooled) -> bool:
        with suppress(Exception):
            return time.monotonic() - pooled.returned_at < TRUSTED_SECONDS or bool(pooled.query("SELECT 1"))
        return False

    def _reset(self, pooled: _Pooled) -> bool:
        with suppress(Exception):
            return not (self._reset_sql and pooled.query(self._reset_sql))
        return False
