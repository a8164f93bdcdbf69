"""The few database connections that all of a worker's threads share, and who may have one next."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sessions_app.conf import options

logger = logging.getLogger("layover")

LOOK_SECONDS = 0.25
RECONNECT_SECONDS = 0.5  # between two tries, while the server gives no connection
IDLE_SECONDS = 60.0  # after which a spare connection is closed
LIFE_SECONDS = 600.0  # so that a failover or a change of settings reaches every connection


@dataclass
class OpenConnection:
    """One of the driver's own connections."""

    connection: Any
    wrappers: list[Any] = field(default_factory=list)  # that a host put around its statements when it was opened
    opened_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)

    def close(self) -> None:
        with suppress(Exception):
            self.connection.close()


class Places:
    """`WORKER_CONNECTIONS` of them. A slow holder stops counting, so that it holds up nobody else."""

    def __init__(self, slow_seconds: float) -> None:
        self._slow_seconds = slow_seconds
        self._taken_at: dict[object, float] = {}
        self._freed = threading.Condition()

    def take(self, holder: object) -> None:
        """Waits for a place. One who has a place starts afresh."""
        with self._freed:
            while holder not in self._taken_at and self._counted() >= options().WORKER_CONNECTIONS:
                self._freed.wait(LOOK_SECONDS)
            self._taken_at[holder] = time.monotonic()

    def leave(self, holder: object) -> None:
        with self._freed:
            if self._taken_at.pop(holder, None):
                self._freed.notify()

    def _counted(self) -> int:
        slow_before = time.monotonic() - self._slow_seconds
        return sum(moment > slow_before for moment in self._taken_at.values())


class ConnectionPool:
    """Users' code has places of its own, since it may keep a transaction open for as long as it likes."""

    def __init__(self, is_stopping: Callable[[], bool]) -> None:
        self._is_stopping = is_stopping
        self._idle: deque[OpenConnection] = deque()  # the most recently used is last
        self._inherited: list[OpenConnection] = []  # a parent's, which a forked process may neither use nor close
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.for_layover, self.for_user_code = Places(slow_seconds=5), Places(slow_seconds=1)
        self._inherited, self._idle = [*self._inherited, *self._idle], deque()
        self._returned = threading.Condition()
        self._refused_at: float | None = None  # unless the server gave the last connection that was asked for

    def take(self) -> OpenConnection | None:
        """None means that the caller is to connect. After a refusal, this first waits a moment for an idle one."""
        with self._returned:
            while not self._idle and self._refused_at is not None:
                if (left := self._refused_at + RECONNECT_SECONDS - time.monotonic()) <= 0:
                    self._refused_at = time.monotonic()  # so that the others go on waiting
                    break
                if not self._returned.wait(left) and self._is_stopping():
                    break
            return self._idle.pop() if self._idle else None

    def give_back(self, used: OpenConnection) -> None:
        used.used_at = time.monotonic()
        with self._returned:
            if len(self._idle) < 2 * options().WORKER_CONNECTIONS and used.used_at - used.opened_at < LIFE_SECONDS:
                self._idle.append(used)
                return self._returned.notify()
        return used.close()

    def note_connected(self) -> None:
        self._refused_at = None

    def note_refusal(self, error: Exception) -> bool:
        """Whether to try again."""
        if self._refused_at is None:
            logger.warning("The database gives no connection, so work waits for one: %s", error)
        self._refused_at = time.monotonic()
        return not self._is_stopping()

    def tidy(self) -> None:
        """One connection is kept, since a full server gives no new one."""
        with self._returned:
            while len(self._idle) > 1 and time.monotonic() - self._idle[0].used_at > IDLE_SECONDS:
                self._idle.popleft().close()

    def close_idle(self) -> None:
        with self._returned:
            while self._idle:
                self._idle.pop().close()
