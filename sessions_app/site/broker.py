"""The broker when there is no Redis: kombu's in-process one, woken by a publish instead of polling."""

import threading
from queue import Empty
from typing import Any

from kombu.transport import memory

# The worker looks for a shutdown between drains.
LONGEST_WAIT_SECONDS = 0.25

_published = threading.Event()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        super()._put(queue, message, **kwargs)
        _published.set()


class Transport(memory.Transport):
    Channel = Channel
    cycle: Any

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:  # type: ignore[override]
        _published.clear()
        try:
            self.cycle.get(self._deliver)
        except Empty:
            if not _published.wait(LONGEST_WAIT_SECONDS):
                raise TimeoutError from None
