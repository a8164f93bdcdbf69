"""Showing an MCP tool's progress on its call."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error as DatabaseError

from sdk_bridge.mcp.values import MCPProgress, MCPResult, OnProgress
from sessions_app.engine.db import query_in_handler
from sessions_app.models import Call

from .progress import record_progress

EVERY_SECONDS = 1.0


async def with_progress(call: Call, start: Callable[[OnProgress], Coroutine[Any, Any, MCPResult]]) -> MCPResult:
    """Run a tool, and store its latest progress once a second, however often the server reports."""
    latest: deque[MCPProgress] = deque(maxlen=1)  # filled from another thread
    work = asyncio.ensure_future(start(latest.append))
    try:
        while not (await asyncio.wait([work], timeout=EVERY_SECONDS))[0]:
            if latest:
                data = {name: each for name, each in vars(latest.pop()).items() if each not in (None, "")}
                with suppress(DatabaseError):  # progress is not worth the tool's result
                    await sync_to_async(query_in_handler)(record_progress, call, "working", "", data)
        return work.result()
    finally:
        work.cancel()
