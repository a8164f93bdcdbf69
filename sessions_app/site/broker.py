"""The broker when there is no Redis: kombu's in-process one, woken by a publish instead of polling."""

import threading
from typing import Any

from kombu.transport import memory

# The worker looks for a shutdown between drains.
LONGEST_WAIT_SECONDS = 0.25

_published = threading.Event()


class Channel(memory.Channel):
    def basic_publish(self, *arguments: Any, **options: Any) -> None:
        super().basic_publish(*arguments, **options)
        _published.set()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:  # type: ignore[override]
        _published.clear()
        try:
            super().drain_events(connection, timeout=0)
        except TimeoutError:
            if not _published.wait(LONGEST_WAIT_SECONDS):
                raise
