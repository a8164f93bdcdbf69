"""A process's pool of connections to MCP servers, on an event loop of its own.

Each session has its own connection to a server, so that no other session sees its state there. Sessions share a
connection only if the server is declared as shared, or turns out to be stateless.
"""

import asyncio
import os
import threading
import uuid
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from http.cookiejar import CookieJar
from typing import Any, TypeVar

from sdk_bridge.event_loops import shared_loop

from .errors import NoRoom, Unreachable
from .slots import LISTING, SHARED, ConnectionSlots, Key, Labels, Slot
from .values import Address, Catalog, ListedTool, MCPResult, OnProgress

T = TypeVar("T")
TIDY_SECONDS = 30.0

_pools: dict[int, "Pool"] = {}  # by pid, since the loop's thread does not survive a fork
_starting = threading.Lock()


class Hold:
    """A connection that is reserved for a call, and has just listed its tools.

    It is neither evicted nor reassigned until `release`.
    """

    def __init__(self, slots: ConnectionSlots, key: Key, slot: Slot) -> None:
        self._loop, self._slots, self._key, self._held = asyncio.get_running_loop(), slots, key, [slot]
        self._connection, self._labels = slot.connection, slot.labels
        is_own = key[1] != SHARED and slots.by_key.get(key) is slot
        self._lends_cookies = key[1] != SHARED and not is_own
        self.state_id = self._connection.id if is_own else ""  # names the session's state. Empty if it has none.
        self.catalog = self._connection.catalog or Catalog([])
        self.are_tools_private = is_own and self._connection.has_been_called  # they may show the session's state

    async def call(self, tool: ListedTool, arguments: dict[str, Any], on_progress: OnProgress) -> MCPResult:
        """Call a tool, from any loop. `on_progress` runs on the pool's loop, and must not block."""
        work = self._call(tool, arguments, on_progress)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def release(self) -> None:
        self._loop.call_soon_threadsafe(self._release)

    async def _call(self, tool: ListedTool, arguments: dict[str, Any], on_progress: OnProgress) -> MCPResult:
        if not self._connection.is_open:
            raise Unreachable("closed its connection just before the call.")
        cookies = CookieJar() if self._lends_cookies else self._connection.cookies
        try:
            return await self._connection.call(tool, arguments, cookies, on_progress)
        finally:
            if self._lends_cookies and len(cookies) and self._held:
                self._keep_cookies(cookies)

    def _keep_cookies(self, cookies: CookieJar) -> None:
        """Give the session its own connection with these cookies, after a server that seemed stateless has set one."""
        self.state_id = uuid.uuid4().hex  # if no slot is free, the next call finds that this state is lost
        with suppress(NoRoom):
            self._held.append(slot := self._slots.acquire_now(self._key, self._labels))
            self.state_id, slot.connection.has_been_called = slot.connection.id, True
            for cookie in cookies:
                slot.connection.cookies.set_cookie(cookie)

    def _release(self) -> None:
        while self._held:
            self._slots.release(self._held.pop())


class Pool:
    def __init__(self) -> None:
        self._slots = ConnectionSlots()
        self._loop = shared_loop("mcp")
        self._loop.call_soon_threadsafe(self._keep_tidy)

    def catalog(
        self, address: Address, seconds: float, labels: Labels = frozenset(), *, shared: bool = False
    ) -> Catalog:
        """Fetch a server's catalog now, on a connection that belongs to no session.

        A server that is slow to start keeps starting after the timeout. Raises `Unreachable` or `NoRoom`.
        """
        return self._run(self._catalog((address, SHARED if shared else LISTING), seconds, labels))

    def hold(self, address: Address, seconds: float, labels: Labels, session: str | None, state_id: str = "") -> Hold:
        """Reserve a session's connection for a call, or the shared one if `session` is None.

        `state_id` is that of the session's last call, in any process. A connection with older state is replaced. Raises
        `Unreachable` or `NoRoom`.
        """
        return self._run(self._hold((address, session or SHARED), seconds, labels, state_id))

    def private_tools(self, address: Address, session: str) -> list[ListedTool] | None:
        """Return the tools that the session's own connection in this process last listed, or None. Makes no request."""
        slot = self._slots.find((address, session))
        return slot.connection.catalog.tools if slot and slot.connection.catalog else None

    def close_unwanted(self, wanted: Callable[[set[str]], Collection[str]]) -> None:
        """Close sessions' idle connections, except those whose state ids `wanted` returns for these sessions."""
        idle = {
            key: (slot, slot.used_at)
            for key, slot in self._slots.by_key.copy().items()
            if key[1] not in (LISTING, SHARED) and slot.connection.has_been_called and not slot.users
        }
        kept = wanted({session for _, session in idle}) if idle else ()
        for slot, used_at in idle.values():
            if slot.connection.id not in kept:
                self._loop.call_soon_threadsafe(self._close_if_unused_since, slot, used_at)

    def close(self) -> None:
        """End every connection, and wait for the servers that were started here."""
        self._run(self._slots.close())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _catalog(self, key: Key, seconds: float, labels: Labels) -> Catalog:
        self._slots.release(slot := await self._acquire_and_list(key, seconds, labels))
        return slot.connection.catalog or Catalog([])

    async def _hold(self, key: Key, seconds: float, labels: Labels, state_id: str) -> Hold:
        (address, session), own = key, self._slots.find(key)
        if own and not own.users and own.connection.has_been_called and state_id not in ("", own.connection.id):
            own.connection.close()
        if address.url and session != SHARED and not self._slots.find(key):
            common = await self._acquire_and_list((address, LISTING), seconds, labels)
            if common.connection.is_stateless:
                return Hold(self._slots, key, common)
            self._slots.release(common)
        return Hold(self._slots, key, await self._acquire_and_list(key, seconds, labels))

    async def _acquire_and_list(self, key: Key, seconds: float, labels: Labels) -> Slot:
        """Acquire a slot and list its server's tools, reconnecting once if an existing connection is broken.

        The caller must release the slot, unless this raises.
        """
        slot = await self._slots.acquire(key, labels)
        try:
            async with asyncio.timeout(seconds):
                was_connected = slot.connection.has_started
                try:
                    await slot.connection.list_tools()
                except Unreachable:  # the server may have restarted since
                    if not was_connected or slot.connection.calls:
                        raise
                    slot.connection.close()
                    broken, slot = slot, self._slots.acquire_now(key, labels)
                    self._slots.release(broken)
                    await slot.connection.list_tools()
        except BaseException as error:
            if slot.connection.has_started and not slot.connection.calls:  # or else it may only be busy
                slot.connection.close()
            self._slots.release(slot)
            if isinstance(error, TimeoutError):
                raise Unreachable(f"did not list its tools in {seconds:g} s.") from None
            raise
        return slot

    def _close_if_unused_since(self, slot: Slot, used_at: float) -> None:
        if not slot.users and slot.used_at == used_at:
            slot.connection.close()
            self._slots.tidy()

    def _keep_tidy(self) -> None:
        self._loop.call_later(TIDY_SECONDS, self._keep_tidy)
        self._slots.tidy()


def pool() -> Pool:
    with _starting:
        if os.getpid() not in _pools:
            _pools[os.getpid()] = Pool()
        return _pools[os.getpid()]


def started_pool() -> Pool | None:
    return _pools.get(os.getpid())


def close_connections() -> None:
    if ours := started_pool():
        ours.close()
