"""Background threads: one base class for those that work in rounds, and a sender that never blocks its callers."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from typing import Generic, TypeVar

from django.db import Error, connection

from sessions_app.logs import logger
from sessions_app.redaction import safe_traceback

T = TypeVar("T", bound=Hashable)


class BackgroundLoop:
    """A daemon thread that works in rounds for as long as it is needed. No error ends it."""

    name: str  # of its thread, and in the log
    stays_connected = False  # to the database between rounds, since a full server gives no new connection

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    def run_round(self) -> None:
        raise NotImplementedError

    def is_needed(self) -> bool:
        return True

    def pause(self) -> None:
        """Wait between two rounds."""

    def start(self) -> None:
        """Start the thread, unless it is running. Call this after whatever makes it needed."""
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._thread = run_in_background(self.name, self.run)

    def join(self, seconds: float | None = None) -> None:
        if thread := self._thread:
            thread.join(seconds)

    def run(self) -> None:
        while self._should_continue():
            with logged_round(self.name, keep=self.stays_connected):
                self.run_round()
            self.pause()

    def _should_continue(self) -> bool:
        with self._starting:
            self._thread = self._thread if (is_needed := self.is_needed()) else None
            return is_needed


def run_in_background(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread that logs its error, and closes its database connection."""
    thread = threading.Thread(target=logged_round(name)(work), name=name, daemon=True)
    thread.start()
    return thread


@contextmanager
def logged_round(name: str, *, keep: bool = False) -> Iterator[None]:
    """Log any error of the block. With `keep`, the connection stays open afterwards, whatever `CONN_MAX_AGE` says."""
    # guard: renewals and sweeps stay connected
    keep = keep and connection.vendor != "sqlite"  # SQLite has no limit, and its connections must not cross a fork
    with suppress(Error):  # the round then meets the error itself, and the next one tries again
        if connection.connection and not connection.is_usable():
            connection.close()
        if keep:
            connection.ensure_connection()
    try:
        yield
    except Error as error:
        logger.warning("%s: the database cannot be used: %s", name, error)
    except Exception as error:
        logger.error("%s failed:\n%s", name, safe_traceback(error))
    finally:
        if not keep:
            connection.close()


class BackgroundSender(BackgroundLoop, Generic[T]):
    """Sends items that may be lost, in batches. A fork leaves the thread behind, so each process needs its own."""

    def __init__(self, name: str, backlog: int, send: Callable[[list[T]], object]) -> None:
        """Start the thread. `send` gets all the items that were queued since its last call, without duplicates."""
        super().__init__()
        self._queue: Queue[T] = Queue(backlog)
        self.name, self._send = name, send
        self.start()

    def put(self, item: T) -> None:
        """Queue an item, or drop it if the backlog is full."""
        with suppress(Full):
            self._queue.put_nowait(item)

    def run_round(self) -> None:
        batch = [self._queue.get()]
        with suppress(Empty):
            while len(batch) < self._queue.maxsize:
                batch.append(self._queue.get_nowait())
        self._send(list(dict.fromkeys(batch)))
