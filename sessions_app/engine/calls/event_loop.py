"""The event loop for users' `async` code. A process has one, since clients such as httpx's are bound to theirs."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

from sessions_app.engine.db.borrowing import start_borrowing

Cancel = Future[None]
CANCEL: ContextVar[Cancel] = ContextVar("layover_cancel")  # once it is done, so is the code that this thread awaits

_starting = threading.Lock()


class Cancelled(BaseException):
    """Layover has cancelled the code. It is no failure of the code's own."""


def finish_on_shared_loop(value: Any, then: Callable[[Any], Any]) -> Any:
    """Await `value`, or collect what it yields, and give that to `then`. The calling thread waits."""
    with _starting:
        loop = _loop(os.getpid())
    result, error = asyncio.run_coroutine_threadsafe(_finish(value, then), loop).result()
    if isinstance(error, asyncio.CancelledError) and CANCEL.get().done():
        raise Cancelled
    if error:
        raise error
    return result


async def _finish(value: Any, then: Callable[[Any], Any]) -> tuple[Any, BaseException | None]:
    """Errors are returned, since asyncio would act on a `SystemExit` or a `CancelledError` itself."""
    async with ThreadSensitiveContext():  # its ORM calls get a thread of their own
        try:
            await sync_to_async(start_borrowing)()
            with _cancellable():
                while inspect.isawaitable(value):
                    value = await value
                if inspect.isasyncgen(value):
                    value = [each async for each in value]
            return await sync_to_async(then)(value), None
        except BaseException as error:
            return None, error
        finally:
            await sync_to_async(connections.close_all)()


@contextmanager
def _cancellable() -> Iterator[None]:
    """A cancel that comes after the block does nothing, so it cannot cut the cleaning up short."""
    loop, task, is_inside = asyncio.get_running_loop(), asyncio.current_task(), True

    def cancel() -> None:
        if task and is_inside:
            task.cancel()

    CANCEL.get().add_done_callback(lambda _: loop.call_soon_threadsafe(cancel))
    try:
        yield
    finally:
        is_inside = False


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork leaves the thread behind."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=_run_for_ever, args=(loop,), name="layover-handlers-loop", daemon=True).start()
    return loop


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a task that a handler started, which still gets the error
            loop.run_forever()
