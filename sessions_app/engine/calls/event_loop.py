"""The event loop for users' `async` code. A process has one, since clients such as httpx's are bound to theirs."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

_starting = threading.Lock()


def finish_on_shared_loop(value: Any, then: Callable[[Any], Any]) -> Any:
    """Await `value`, or collect what it yields, and give that to `then`. The calling thread waits."""
    with _starting:
        loop = _loop(os.getpid())
    result, error = asyncio.run_coroutine_threadsafe(_finish(value, then), loop).result()
    if error:
        raise error
    return result


async def _finish(value: Any, then: Callable[[Any], Any]) -> tuple[Any, BaseException | None]:
    """Errors are returned, since asyncio would act on a `SystemExit` or a `CancelledError` itself."""
    async with ThreadSensitiveContext():  # its ORM calls get a thread of their own
        try:
            while inspect.isawaitable(value):
                value = await value
            if inspect.isasyncgen(value):
                value = [each async for each in value]
            return await sync_to_async(then)(value), None
        except BaseException as error:
            return None, error
        finally:
            await sync_to_async(connections.close_all)()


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
