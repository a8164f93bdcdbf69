"""Telling a worker's threads, and the processes that it has forked, to stop."""

import mmap
import threading
import time

from sessions_app.conf import options


class StopSignal:
    def __init__(self) -> None:
        # In shared memory, since only the main process of a prefork pool gets the SIGTERM.
        self._set_at = memoryview(mmap.mmap(-1, 8)).cast("d")  # guard: the stop signal crosses a fork
        self._set_here = threading.Event()

    def set(self) -> None:
        self._set_at[0] = self._set_at[0] or time.monotonic()
        self._set_here.set()

    def is_set(self) -> bool:
        return bool(self._set_at[0])

    def is_overdue(self) -> bool:
        """Whether the grace period that handlers and commands get after the signal is over."""
        return self.is_set() and time.monotonic() - self._set_at[0] >= options().SHUTDOWN_SECONDS

    def wait(self, seconds: float) -> None:
        self._set_here.wait(seconds)
