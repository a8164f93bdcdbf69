"""Keeping slow work to a share of a pool's threads, so that it cannot hold up the rest."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from sessions_app.engine.stop_signal import StopSignal

Arguments = tuple[str, ...]
SOLE_AGENT = ""  # in place of its name, when there is no other to keep threads for


class ThreadShare:
    """At most `width` threads at once. Work that finds them all busy waits for one of them.

    It waits in memory, which is safe: its rows stay due, so the sweeper finds them if this process dies.
    The agent with the fewest threads goes first, and none gets the last eighth of them.
    """

    def __init__(self) -> None:
        self.width = 1_000_000
        self._busy: Counter[str] = Counter()
        self._waiting: dict[str, dict[Arguments, None]] = {}
        self._lock = threading.Lock()

    def run(self, agent: str, perform: Callable[..., None], *arguments: str) -> None:
        with self._lock:
            self._waiting.setdefault(agent, {})[arguments] = None
        while following := self._take_next():
            agent, arguments = following
            try:
                perform(*arguments)
            finally:
                with self._lock:
                    self._busy[agent] -= 1

    def _take_next(self) -> tuple[str, Arguments] | None:
        with self._lock:
            agents = [agent for agent in self._waiting if self._busy[agent] < self._most_for(agent)]
            if not agents or self._busy.total() >= self.width:
                return None
            agent = min(agents, key=lambda agent: self._busy[agent])
            waiting = self._waiting.pop(agent)
            del waiting[arguments := next(iter(waiting))]
            if waiting:
                self._waiting[agent] = waiting  # at the end, so that agents take turns
            self._busy[agent] += 1
            return agent, arguments

    def _most_for(self, agent: str) -> int:
        return self.width if agent == SOLE_AGENT or self.width < 4 else self.width - math.ceil(self.width / 8)


class OutageShare(ThreadShare):
    """Narrow and slow while tries at a provider fail, so that they cost other turns little. Wide once they succeed."""

    PAUSE_SECONDS = 0.1

    def __init__(self, stopping: StopSignal) -> None:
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
