"""Running code that may never return under a time limit, on a thread that its caller can leave behind."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Generic, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from sessions_app.engine.db import is_in_transaction, release_connection, replace_connection

T = TypeVar("T")

POLL_SECONDS = 0.25


class SideThread(Generic[T]):
    """A thread that uses the database connections of the one that starts it, which must not use them meanwhile.

    If it `only_runs_users_code`, which gets connections of its own, it takes only those that are in a transaction.
    """

    def __init__(self, work: Callable[[], T], only_runs_users_code: bool) -> None:
        self.outcome: Future[T] = Future()
        self.cancelled: Future[None] = Future()  # once it is done, `async` code is cancelled
        self.users_connections: list[BaseDatabaseWrapper] = []
        self._connections = [each for each in connections.all() if each.in_atomic_block or not only_runs_users_code]
        self._lock = threading.Lock()
        self._is_left_behind = False
        for connection in self._connections:
            connection.inc_thread_sharing()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run, work), name="layover-user-code", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the work to end, and return whether it has."""
        return bool(wait([self.outcome], seconds).done)

    def give_up(self, seconds: float) -> bool:
        """Cancel the thread's `async` code, wait up to `seconds`, and return whether it still runs.

        If it does, it keeps the connections, and the calling thread gets new ones.
        """
        self.cancelled.set_result(None)  # guard: an async handler is cancelled
        self.wait(seconds)
        with self._lock:
            self._is_left_behind = not self.outcome.done()
        if self._is_left_behind:
            for connection in self._connections:
                replace_connection(connection.alias)
        return self._is_left_behind

    def close_idle_connections(self) -> None:
        """Close the connections of abandoned code, which may break it. Hung threads would use up the server's."""
        for each in self.users_connections:
            if each.vendor == "postgresql" and (driver := each.connection) and not is_in_transaction(each):
                driver.close()

    def _run(self, work: Callable[[], T]) -> None:
        current.set(self)
        for connection in self._connections:
            connections[connection.alias] = connection
        try:
            set_outcome = partial(self.outcome.set_result, work())
        except BaseException as error:
            set_outcome = partial(self.outcome.set_exception, error)
        with self._lock:
            try:
                if self._is_left_behind:
                    release_connection()
                    connections.close_all()
            finally:
                for connection in self._connections:
                    connection.dec_thread_sharing()
                set_outcome()


current: contextvars.ContextVar[SideThread[Any]] = contextvars.ContextVar("layover_side_thread")


class Cancelled(BaseException):
    """Ends `async` code that Layover has cancelled. It is no failure of the code's own."""


class TimeUp(Exception):
    """Raised when work has outrun its time limit. Its thread may still run."""

    def __init__(self, thread: SideThread[Any]) -> None:
        self.thread = thread


def run_limited(
    work: Callable[[], T],
    limit: float | Callable[[], bool],
    *,
    clean_up_seconds: float = 0,
    only_runs_users_code: bool = False,
) -> T:
    """Run `work` on another thread, and return its result or raise its error. Raises `TimeUp` past the limit.

    `limit` is a number of seconds, or a function that says when time is up. Then `async` code is cancelled, and has
    `clean_up_seconds` to end.
    """
    thread = SideThread(work, only_runs_users_code)
    while not thread.wait(POLL_SECONDS if callable(limit) else limit):
        if (not callable(limit) or limit()) and thread.give_up(clean_up_seconds):
            raise TimeUp(thread)
    if isinstance(thread.outcome.exception(), Cancelled):
        raise TimeUp(thread)
    return thread.outcome.result()
