"""The few threads on which an event loop's followers read the database. An idle one ends, with its connection."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from sessions_app.engine.background import BackgroundLoop

T = TypeVar("T")
IDLE_SECONDS = 3.0

_reads: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()


class _Reader(BackgroundLoop):
    name = "layover-stream-read"

    def is_needed(self) -> bool:
        return not _reads.empty()

    def run_round(self) -> None:
        with suppress(Empty):
            while True:
                work, outcome = _reads.get(timeout=IDLE_SECONDS)
                try:
                    if outcome.set_running_or_notify_cancel():
                        outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)


_readers = _Reader(), _Reader()


async def in_reader(work: Callable[[], T]) -> T:
    _reads.put((work, outcome := Future[T]()))
    for reader in _readers:
        reader.start()
    return await asyncio.wrap_future(outcome)
