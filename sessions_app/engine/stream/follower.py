"""Following one run, in a thread or on an event loop. Both give batches of events, and an empty one after a silence."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from copy import deepcopy

from django.db import InterfaceError, OperationalError, connection

from sessions_app.engine.errors import Conflict
from sessions_app.engine.news.listening import listening
from sessions_app.engine.news.mailboxes import Mailbox, Piece

from .readers import in_reader
from .runs import Run
from .telling import Telling, Told

SILENCE_SECONDS = 10.0
RETRY_SECONDS = 1.0


class Follower:
    def __init__(self, run: Run, last_id: str = "") -> None:
        self._run, self._telling = run, Telling(last_id)
        self._fence = -1  # of the latest piece
        self._must_read = True

    def batches(self, silence_seconds: float = SILENCE_SECONDS) -> Generator[list[Told], None, None]:
        has_news = threading.Event()
        with listening(self._run.channel, has_news.set) as mailbox:
            yield [(self._run.started(), "")]
            while not self._telling.has_ended:
                has_news.clear()
                pieces = self._take(mailbox)
                if told := (self._read() if self._must_read else []) + self._add(pieces):
                    yield told
                elif connection.in_atomic_block:
                    raise Conflict("A turn cannot be followed inside a transaction, which no worker can see into.")
                elif not has_news.wait(RETRY_SECONDS if self._must_read else silence_seconds):
                    yield []

    async def async_batches(self) -> AsyncGenerator[list[Told], None]:
        """It holds no thread and no connection while it waits."""
        loop, has_news = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(has_news.set)

        with listening(self._run.channel, wake) as mailbox:
            yield [(self._run.started(), "")]
            while not self._telling.has_ended:
                has_news.clear()
                pieces = self._take(mailbox)
                if told := (await in_reader(self._read) if self._must_read else []) + self._add(pieces):
                    yield told
                    continue
                try:
                    async with asyncio.timeout(RETRY_SECONDS if self._must_read else SILENCE_SECONDS):
                        await has_news.wait()
                except TimeoutError:
                    yield []

    def _take(self, mailbox: Mailbox) -> list[Piece]:
        """A draft of an advance that is not known yet waits for a read, which has what comes before it."""
        has_changed, pieces = mailbox.take()
        if pieces := [piece for piece in pieces if piece.session == str(self._run.session_id)]:
            has_changed |= pieces[-1].fence not in (self._fence, self._telling.writer and self._telling.writer.fence)
            self._fence = pieces[-1].fence
        self._must_read |= has_changed
        return pieces

    def _read(self) -> list[Told]:
        """While the database is down, the stream stays open."""
        try:
            stored = self._run.read()
            telling = deepcopy(self._telling)  # a snapshot may need another query
            told = telling.catch_up(stored)
        except (OperationalError, InterfaceError):
            if connection.in_atomic_block:
                raise
            connection.close()
            return []
        self._telling, self._must_read = telling, False
        return told

    def _add(self, pieces: list[Piece]) -> list[Told]:
        return [] if self._must_read else [told for piece in pieces for told in self._telling.add_piece(piece)]
