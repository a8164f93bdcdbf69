"""Following a channel, in a thread or on an event loop. Both give batches, and an empty one after a silence."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from typing import Generic, TypeVar

from django.db import InterfaceError, OperationalError, connection

from sessions_app.engine.errors import Conflict
from sessions_app.engine.pubsub.listening import listening
from sessions_app.engine.pubsub.mailboxes import DraftPiece, Mailbox

from .readers import in_reader

T = TypeVar("T")
RETRY_SECONDS = 1.0


class FollowingLoop(ABC, Generic[T]):
    silence_seconds = 10.0

    def __init__(self, channel: str, first: T) -> None:
        self._channel, self._first = channel, first
        self._must_read = True

    @property
    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def read_rows(self) -> list[T]:
        """Return the events for what is new in the database. If it raises, it has to leave its own state as it was."""

    def needs_read(self, pieces: list[DraftPiece]) -> bool:
        """Whether these pieces of a draft can be sent only after a read."""
        return False

    def add_pieces(self, pieces: list[DraftPiece]) -> list[T]:
        return []

    def batches(self) -> Generator[list[T], None, None]:
        is_woken = threading.Event()
        with listening(self._channel, is_woken.set) as mailbox:
            yield [self._first]
            until = time.monotonic() + self.silence_seconds
            while not self.has_ended:
                is_woken.clear()
                pieces = self._take(mailbox)
                events = (self._read() if self._must_read else []) + self._add(pieces)
                if not events and connection.in_atomic_block:
                    raise Conflict("A turn cannot be followed inside a transaction, which no worker can see into.")
                if events or time.monotonic() >= until:
                    yield events
                    until = time.monotonic() + self.silence_seconds
                else:
                    is_woken.wait(self._pause(until))

    async def async_batches(self) -> AsyncGenerator[list[T], None]:
        """Yield batches as `batches` does, but hold no thread and no connection while waiting."""
        loop, is_woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(is_woken.set)

        with listening(self._channel, wake) as mailbox:
            yield [self._first]
            until = time.monotonic() + self.silence_seconds
            while not self.has_ended:
                is_woken.clear()
                pieces = self._take(mailbox)
                events = (await in_reader(self._read) if self._must_read else []) + self._add(pieces)
                if events or time.monotonic() >= until:
                    yield events
                    until = time.monotonic() + self.silence_seconds
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause(until)):
                        await is_woken.wait()

    def _pause(self, until: float) -> float:
        return RETRY_SECONDS if self._must_read else until - time.monotonic()

    def _take(self, mailbox: Mailbox) -> list[DraftPiece]:
        has_changed, pieces = mailbox.take()
        self._must_read |= self.needs_read(pieces) or has_changed
        return pieces

    def _read(self) -> list[T]:
        """Call `read_rows`, but return nothing while the database is down, so that the stream stays open."""
        try:
            events = self.read_rows()
        except (OperationalError, InterfaceError):
            if connection.in_atomic_block:
                raise
            connection.close()
            return []
        self._must_read = False
        return events

    def _add(self, pieces: list[DraftPiece]) -> list[T]:
        return [] if self._must_read else self.add_pieces(pieces)
