"""A thread for code that may never return. The thread that waits for it can give up, and go on to other work."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Generic, TypeVar

from django.db import connections
from psycopg.pq import TransactionStatus

from sessions_app.engine.db.borrowing import start_borrowing

from .event_loop import CANCEL, Cancel

T = TypeVar("T")


class SideThread(Generic[T]):
    """It borrows the database connections of the thread that makes it, which must not use them meanwhile."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._outcome: Future[T] = Future()
        self._cancel = Cancel()
        self._connections = connections.all()
        self._lock = threading.Lock()
        self._is_left_behind = False
        for connection in self._connections:
            connection.inc_thread_sharing()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run, work), name="layover-user-code", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended."""
        return bool(wait([self._outcome], seconds).done)

    def result(self) -> T:
        """Once it has ended. Raises what it raised."""
        return self._outcome.result()

    def give_up(self, seconds: float) -> bool:
        """Cancel its `async` code, and wait so long. True if it still runs: it then keeps the connections."""
        self._cancel.set_result(None)  # guard: an async handler is cancelled
        self.wait(seconds)
        with self._lock:
            self._is_left_behind = not self._outcome.done()
        if self._is_left_behind:
            for connection in self._connections:
                del connections[connection.alias]
            start_borrowing()
        return self._is_left_behind

    def abandon(self) -> None:
        """Give up at once on work whose result nobody wants, and close the idle connections that it keeps."""
        if self.give_up(0):
            self.close_idle_connections()

    def close_idle_connections(self) -> None:
        """Of a thread whose result nobody wants, since this may break it. Hung threads would use up the server's."""
        for each in self._connections:
            is_its_own = each.vendor == "postgresql" and getattr(each, "is_pinned", True)
            is_open = is_its_own and each.connection and not each.in_atomic_block
            if is_open and each.connection.info.transaction_status == TransactionStatus.IDLE:
                each.close()

    def _run(self, work: Callable[[], T]) -> None:
        CANCEL.set(self._cancel)
        for connection in self._connections:
            connections[connection.alias] = connection
        try:
            result = work()
        except BaseException as error:
            self._end(partial(self._outcome.set_exception, error))
        else:
            self._end(partial(self._outcome.set_result, result))

    def _end(self, set_outcome: Callable[[], None]) -> None:
        with self._lock:
            try:
                if self._is_left_behind:
                    connections.close_all()
            finally:
                for connection in self._connections:
                    connection.dec_thread_sharing()
                set_outcome()
