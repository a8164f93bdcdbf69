"""The few threads on which an event loop's followers read the database. An idle one ends, with its connection."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from django.db import connections

T = TypeVar("T")
MOST_THREADS = 2
IDLE_SECONDS = 3.0

_lock = threading.Lock()
_jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
_threads: set[threading.Thread] = set()


async def in_reader(work: Callable[[], T]) -> T:
    outcome: Future[T] = Future()
    with _lock:
        _jobs.put((work, outcome))
        if len(_threads) < MOST_THREADS:
            _threads.add(thread := threading.Thread(target=_work, name="layover-stream-read", daemon=True))
            thread.start()
    return await asyncio.wrap_future(outcome)


def _work() -> None:
    while job := _next_job():
        work, outcome = job
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
    connections.close_all()


def _next_job() -> tuple[Callable[[], Any], Future[Any]] | None:
    while True:
        try:
            return _jobs.get(timeout=IDLE_SECONDS)
        except Empty:
            with _lock:
                if _jobs.empty():
                    _threads.remove(threading.current_thread())
                    return None
