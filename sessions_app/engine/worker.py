"""What a Celery worker does for Layover apart from tasks: sweeping, sharing its threads, stopping."""

import logging
import threading
from collections.abc import Callable

from django.db import Error, connection

from sessions_app.conf import options
from sessions_app.redaction import safe_traceback

from .leases import stopping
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
            sweep(publisher.send)
        except Error as error:
            logger.warning("The sweeper cannot use the database: %s", error)
        except Exception as error:
            logger.error("The sweeper failed:\n%s", safe_traceback(error))
        finally:
            connection.close()  # a prefork pool may fork at any time, and must not inherit it
        stopping.wait(options().SWEEP_SECONDS)


class Lane:
    """Keeps slow work to some of a pool's threads. Ids that find the lane full wait for a thread in it.

    They wait in memory, which is safe: their rows stay due, so the sweeper finds them if this process dies.
    """

    def __init__(self) -> None:
        self.width: float = float("inf")
        self._busy = 0
        self._waiting: dict[str, None] = {}
        self._lock = threading.Lock()

    def run(self, work: Callable[[str], None], row_id: str) -> None:
        with self._lock:
            self._waiting[row_id] = None
            if self._busy >= self.width:
                return
            self._busy += 1
        try:
            while (next_id := self._next_or_leave()) is not None:
                work(next_id)
        except BaseException:
            with self._lock:
                self._busy -= 1
            raise

    def _next_or_leave(self) -> str | None:
        with self._lock:
            if (row_id := next(iter(self._waiting), None)) is None:
                self._busy -= 1
            else:
                del self._waiting[row_id]
            return row_id
