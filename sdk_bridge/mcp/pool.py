"""A process's connections to MCP servers, on an event loop of their own."""

import asyncio
import os
import threading
import time
from typing import TYPE_CHECKING, Any

from .errors import Unreachable
from .values import Address, ListedTool, Result

if TYPE_CHECKING:
    from .connection import Connection

MAX_IDLE = 32
IDLE_SECONDS = 600.0
TIDY_SECONDS = 30.0

_pools: dict[int, "Pool"] = {}  # by process, since a fork leaves the thread behind
_starting = threading.Lock()


class Pool:
    def __init__(self) -> None:
        self._connections: dict[Address, Connection] = {}
        self._lives: set[asyncio.Task[None]] = set()  # also of those that are still closing
        self._loop = asyncio.new_event_loop()
        self._loop.call_later(TIDY_SECONDS, self._keep_tidy)
        threading.Thread(target=self._loop.run_forever, name="layover-mcp", daemon=True).start()

    def tools(self, address: Address, seconds: float) -> list[ListedTool]:
        """Ask the server now, connecting if need be. Raises `Unreachable`. A start that is slow goes on meanwhile."""
        return asyncio.run_coroutine_threadsafe(self._tools(address, seconds), self._loop).result()

    async def call(self, address: Address, tool: str, arguments: dict[str, Any]) -> Result:
        """From any loop, just after `tools` has found the connection good. So a call is never sent twice."""
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._call(address, tool, arguments), self._loop)
        )

    def close(self) -> None:
        """End every connection, and wait for the servers that were started here."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    async def _tools(self, address: Address, seconds: float) -> list[ListedTool]:
        connection = known = self._connections.get(address)
        try:
            async with asyncio.timeout(seconds):
                if known and known.is_open:
                    try:
                        return await known.tools()
                    except Unreachable:  # the server may have restarted since
                        if not known.has_started or known.calls:
                            raise
                        known.close()
                return await (connection := self._open(address)).tools()
        except (TimeoutError, Unreachable) as error:
            if connection and connection.has_started and not connection.calls:  # or else it may only be busy
                connection.close()
            raise Unreachable(str(error) or f"did not list its tools in {seconds:g} s.") from None

    async def _call(self, address: Address, tool: str, arguments: dict[str, Any]) -> Result:
        if not ((connection := self._connections.get(address)) and connection.is_open and connection.has_started):
            raise Unreachable("closed its connection just before the call.")
        return await connection.call(tool, arguments)

    def _open(self, address: Address) -> "Connection":
        from .connection import Connection

        if not ((connection := self._connections.get(address)) and connection.is_open):
            self._tidy()
            connection = self._connections[address] = Connection(address)
            self._lives.add(connection.life)
            connection.life.add_done_callback(self._lives.discard)
        return connection

    def _keep_tidy(self) -> None:
        self._loop.call_later(TIDY_SECONDS, self._keep_tidy)
        self._tidy()

    def _tidy(self) -> None:
        idle = [(address, each) for address, each in self._connections.items() if not each.calls]
        for rank, (address, each) in enumerate(sorted(idle, key=lambda pair: -pair[1].used_at)):
            is_spare = rank >= MAX_IDLE and each.has_started
            if is_spare or not each.is_open or time.monotonic() - each.used_at > IDLE_SECONDS:
                self._connections.pop(address).close()

    async def _close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
        await asyncio.gather(*self._lives, return_exceptions=True)


def pool() -> Pool:
    with _starting:
        if os.getpid() not in _pools:
            _pools[os.getpid()] = Pool()
        return _pools[os.getpid()]


def close_connections() -> None:
    if ours := _pools.get(os.getpid()):
        ours.close()
