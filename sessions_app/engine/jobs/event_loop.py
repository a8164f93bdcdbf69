"""The event loop for users' `async` code. A process has one, since clients such as httpx's are bound to theirs."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async

from sdk_bridge.event_loops import shared_loop
from sessions_app.engine.jobs import side_thread


def finish_on_shared_loop(value: Any, then: Callable[[Any], Any], around: AbstractContextManager[None]) -> Any:
    """Await `value`, or collect what it yields, and give that to `then`. The calling thread waits.

    `around` is entered on the thread that runs the code's ORM calls.
    """
    result, error = asyncio.run_coroutine_threadsafe(_finish(value, then, around), shared_loop("handlers")).result()
    if isinstance(error, asyncio.CancelledError) and side_thread.current.get().cancelled.done():
        raise side_thread.Cancelled
    if error:
        raise error
    return result


async def _finish(value: Any, then: Callable[[Any], Any], around: AbstractContextManager[None]) -> tuple[Any, Any]:
    """Await `value`, give it to `then`, and return the result and the error.

    The error is not raised, since asyncio would act on a `SystemExit` or a `CancelledError` itself.
    """
    async with ThreadSensitiveContext():  # its ORM calls get a thread of their own
        try:
            await sync_to_async((stack := ExitStack()).enter_context)(around)
            try:
                with _cancellable():
                    while inspect.isawaitable(value):
                        value = await value
                    if inspect.isasyncgen(value):
                        value = [each async for each in value]
                return await sync_to_async(then)(value), None
            finally:
                await sync_to_async(stack.close)()
        except BaseException as error:
            return None, error


@contextmanager
def _cancellable() -> Iterator[None]:
    """Cancel the current task if its side thread is cancelled during the block.

    A later cancel does nothing, so it cannot cut the cleaning up short.
    """
    loop, task, is_inside = asyncio.get_running_loop(), asyncio.current_task(), True

    def cancel() -> None:
        if task and is_inside:
            task.cancel()

    side_thread.current.get().cancelled.add_done_callback(lambda _: loop.call_soon_threadsafe(cancel))
    try:
        yield
    finally:
        is_inside = False
