"""The queues in which the standalone server's requests wait for a locked row, with no thread and no connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from sessions_app.lock_waits import Attempt

T = TypeVar("T")

MOST_FOR_A_LOCK = 100
MOST_IN_ALL = 1000
POLL_SECONDS = 0.1  # between two attempts at long locks, however many of those there are
PAUSE_PER_ATTEMPT = 4  # in multiples of its length: one that parses megabytes must not take the processor


@dataclass
class Queue:
    """The requests that wait for one lock. Only the first tries again, so they cost little and keep their order."""

    length: int = 0
    first: asyncio.Lock = field(default_factory=asyncio.Lock)


class WaitingRoom:
    """The queues of requests that met a locked row, on one event loop. Each request waits for up to `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._queues: dict[object, Queue] = {}

    @property
    def waiting(self) -> int:
        return sum(queue.length for queue in list(self._queues.values()))

    async def answer(self, path: str, run: Callable[[Attempt], Awaitable[T]]) -> T:
        """Repeat `run` until it is not blocked. With no room or no time left, the last attempt gives the answer."""
        began, answer = time.monotonic(), await run(attempt := Attempt(lock=path))
        if not attempt.is_blocked:
            return answer
        lock = attempt.lock
        queue = self._queues.get(lock) or Queue()
        if queue.length >= MOST_FOR_A_LOCK or self.waiting >= MOST_IN_ALL:  # guard: the waiting room is bounded
            return await run(Attempt(is_last=True))
        self._queues[lock] = queue
        queue.length += 1
        try:
            async with queue.first:
                return await self._repeat(run, began)
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[lock]

    async def _repeat(self, run: Callable[[Attempt], Awaitable[T]], began: float) -> T:
        """Try again with a back-off, which keeps an ordinary lock's delay short."""
        while True:
            waited = time.monotonic() - began
            answer = await run(attempt := Attempt(is_last=waited >= self.seconds))
            if not attempt.is_blocked:
                return answer
            took = time.monotonic() - began - waited
            longest = max(POLL_SECONDS * len(self._queues), PAUSE_PER_ATTEMPT * took)
            await asyncio.sleep(min(waited, longest, self.seconds - waited - took))
