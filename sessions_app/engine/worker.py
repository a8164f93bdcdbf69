"""What a Celery worker does for Layover apart from tasks: sweeping, sharing its threads, stopping."""

import logging
import threading
from collections.abc import Callable

from django.db import Error, connection

from sessions_app.conf import options
from sessions_app.redaction import safe_traceback

from .leases import stopping
from .presence import presence
from .sweep import sweep
from .wake import Publisher

logger = logging.getLogger("layover")


def start_sweeper() -> None:
    """On a thread outside the pool, so that it runs when every task thread is busy."""
    threading.Thread(target=_sweep_until_stopped, name="layover-sweep", daemon=True).start()


def _sweep_until_stopped() -> None:
    publisher = Publisher()
    while not stopping.is_set():
        try:
            presence.beat()
            sweep(publisher.send)
        except Error as error:
            logger.warning("The sweeper cannot use the database: %s", error)
        except Exception as error:
            logger.error("The sweeper failed:\n%s", safe_traceback(error))
        finally:
            connection.close()  # a prefork pool may fork at any time, and must not inherit it
        stopping.wait(options().SWEEP_SECONDS)


class Lane:
    """Keeps slow work to some of a pool's threads. Work that finds the lane full waits for a thread in it.

    It waits in memory, which is safe: its rows stay due, so the sweeper finds them if this process dies.
    """

    def __init__(self) -> None:
        self.width: float = float("inf")
        self._busy = 0
        self._waiting: dict[tuple[str, ...], None] = {}
        self._lock = threading.Lock()

    def run(self, perform: Callable[..., None], *arguments: str) -> None:
        with self._lock:
            self._waiting[arguments] = None
            if self._busy >= self.width:
                return
            self._busy += 1
        try:
            while following := self._next_or_leave():
                perform(*following)
        except BaseException:
            with self._lock:
                self._busy -= 1
            raise

    def _next_or_leave(self) -> tuple[str, ...] | None:
        with self._lock:
            if arguments := None if self._busy > self.width else next(iter(self._waiting), None):
                del self._waiting[arguments]
            else:
                self._busy -= 1
            return arguments


class OutageLane(Lane):
    """Narrow and slow while tries at a provider fail, so that they cost other turns little. Wide once they succeed."""

    PAUSE_SECONDS = 0.1

    def __init__(self) -> None:
        super().__init__()
        self._narrow = self._wide = self.width

    def share(self, threads: int) -> None:
        self._narrow, self._wide = max(1, threads // 8), max(1, threads // 2)
        self.width = self._narrow

    def after_try(self, *, failed: bool) -> None:
        self.width = self._narrow if failed else min(self.width + 1, self._wide)
        if failed and self._waiting:
            stopping.wait(self.PAUSE_SECONDS)
