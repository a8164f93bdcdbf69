"""Keeping each kind of work, and each agent, to a share of a pool's threads, so that none can hold up the rest."""

import math
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

UNLIMITED = 1_000_000
SOLE_AGENT = ""  # stands for an agent's name when there is no other agent to keep threads for


@dataclass(eq=False)
class Share:
    """A limit of `width` threads at once, of which no agent gets the last eighth."""

    width: int = UNLIMITED
    busy: Counter[str] = field(default_factory=Counter)  # by agent

    def has_room_for(self, agent: str) -> bool:
        kept = 0 if agent == SOLE_AGENT or self.width < 4 else math.ceil(self.width / 8)
        # guard: no agent gets a whole share
        return self.busy.total() < self.width and self.busy[agent] < self.width - kept


class OutageShare(Share):
    """The share for retries during a provider's outage.

    It is narrow while they fail, so that they cost other turns little, and widens once they succeed.
    """

    _narrow = _wide = UNLIMITED

    def set_widths(self, threads: int) -> None:
        self._narrow, self._wide = 1 if threads < 16 else 2, max(1, threads // 2)
        self.width = self._narrow

    def after_try(self, *, failed: bool) -> None:
        self.width = self._narrow if failed else min(self.width + 1, self._wide)


class WaitingWork:
    """The queues of work that waits for a thread. The agent with the fewest threads goes first.

    Waiting in memory is safe: the rows stay due, so the sweeper finds them if this process dies.
    """

    def __init__(self) -> None:
        self.whole_pool = Share()
        self._queues: dict[tuple[Share, str], dict[tuple[str, str], None]] = {}
        self._lock = threading.Lock()

    def add(self, share: Share, agent: str, task: str, row_id: str) -> None:
        with self._lock:
            self._queues.setdefault((share, agent), {})[task, row_id] = None

    def waits_for(self, *shares: Share) -> bool:
        with self._lock:
            return any(each in shares for each, _ in self._queues)

    def has_room(self, share: Share, agent: str) -> bool:
        with self._lock:
            return share.has_room_for(agent)

    def run(self, perform: Callable[[str, str, str], None]) -> None:
        """Do waiting work on this thread, for as long as any has room.

        `perform` gets the agent, the task and the id.
        """
        while following := self._take_next():
            share, agent, work = following
            try:
                perform(agent, *work)
            finally:
                with self._lock:
                    self._count(share, agent, -1)

    def _take_next(self) -> tuple[Share, str, tuple[str, str]] | None:
        with self._lock:  # guard: one thread enters a share
            keys = [key for key in self._queues if all(each.has_room_for(key[1]) for each in (key[0], self.whole_pool))]
            if not keys:
                return None
            share, agent = min(keys, key=lambda key: self.whole_pool.busy[key[1]])
            queue = self._queues.pop((share, agent))
            del queue[work := next(iter(queue))]
            if queue:
                self._queues[share, agent] = queue  # at the end, so that the queues take turns
            self._count(share, agent, 1)
            return share, agent, work

    def _count(self, share: Share, agent: str, change: int) -> None:
        share.busy[agent] += change
        self.whole_pool.busy[agent] += change
