"""Keeping slow work to a share of a pool's threads, so that it cannot hold up the rest."""

import threading
from collections.abc import Callable


class ThreadShare:
    """At most `width` threads at once. Work that finds them all busy waits for one of them.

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


class OutageShare(ThreadShare):
    """Narrow and slow while tries at a provider fail, so that they cost other turns little. Wide once they succeed."""

    PAUSE_SECONDS = 0.1

    def __init__(self, stopping: threading.Event) -> None:
        super().__init__()
        self._stopping = stopping
        self._narrow = self._wide = self.width

    def set_widths(self, threads: int) -> None:
        self._narrow, self._wide = max(1, threads // 8), max(1, threads // 2)
        self.width = self._narrow

    def after_try(self, *, failed: bool) -> None:
        self.width = self._narrow if failed else min(self.width + 1, self._wide)
        if failed and self._waiting:
            self._stopping.wait(self.PAUSE_SECONDS)
