"""Sending from a thread of its own, so that a receiver that is slow or down holds up nobody."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class BackgroundSender(Generic[T]):
    """For what may be lost. A fork leaves the thread behind, so each process needs its own."""

    def __init__(self, name: str, backlog: int, send: Callable[[list[T]], object]) -> None:
        """`send` gets all that has come meanwhile, without repeats. It must not raise."""
        self._queue: Queue[T] = Queue(backlog)
        self._send = send
        threading.Thread(target=self._send_for_ever, name=name, daemon=True).start()

    def put(self, item: T) -> None:
        """It is dropped if the backlog is full."""
        with suppress(Full):
            self._queue.put_nowait(item)

    def _send_for_ever(self) -> None:
        while True:
            batch = [self._queue.get()]
            with suppress(Empty):
                while len(batch) < self._queue.maxsize:
                    batch.append(self._queue.get_nowait())
            self._send(list(dict.fromkeys(batch)))
