"""Event loops that run in threads of their own, for callers that are not async."""

import asyncio
import os
import threading
from contextlib import suppress

_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}  # by pid too, since a fork leaves the threads behind
_starting = threading.Lock()


def shared_loop(name: str) -> asyncio.AbstractEventLoop:
    """Return this process's event loop of that name, and start it on first use."""
    with _starting:
        if (key := (os.getpid(), name)) not in _loops:
            _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=_run_for_ever, args=(_loops[key],), name=f"layover-{name}", daemon=True).start()
        return _loops[key]


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a task, which still gets the error
            loop.run_forever()
