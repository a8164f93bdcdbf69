"""The limits on a process's MCP connections, with fair admission and eviction. All of it runs on the pool's loop."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from .errors import NoRoom
from .values import Address

if TYPE_CHECKING:
    from .connection import MCPConnection

MOST_PROCESSES = 32
MOST_OVER_HTTP = 128
IDLE_SECONDS = 600.0
WAIT_SECONDS = 2.0  # for a free slot. It is short, since the caller's thread waits too.
# In place of a session's id: the connection that lists tools, and the one that all sessions call.
LISTING, SHARED = "listing", "shared"

Key = tuple[Address, str]
Labels = frozenset[Hashable]  # whom a connection works for, such as an agent and a tenant


@dataclass(eq=False)
class Slot:
    """One pooled connection, with the number of its current users and the time of its last use."""

    connection: "MCPConnection"
    labels: Labels
    users: int = 0
    used_at: float = 0.0


class ConnectionSlots:
    """The pooled connections, by key. Stdio servers and HTTP connections each have their own limit."""

    def __init__(self) -> None:
        self.by_key: dict[Key, Slot] = {}
        self._lifetimes: dict[asyncio.Task[None], MCPConnection] = {}  # includes those that are still closing
        self._freed = asyncio.Event()

    def find(self, key: Key) -> Slot | None:
        slot = self.by_key.get(key)
        return slot if slot and slot.connection.is_open else None

    async def acquire(self, key: Key, labels: Labels) -> Slot:
        """Wait briefly for a free slot, and mark the key's connection as in use. Raises `NoRoom`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while not self._admits(key, labels):
                    await self._freed.wait()
                return self.acquire_now(key, labels)
        raise NoRoom

    def acquire_now(self, key: Key, labels: Labels) -> Slot:
        """Mark the key's connection as in use, and open it if need be. Raises `NoRoom` if all are in use."""
        slot = self.find(key) or self._unused_listing(key) or self._open(key[0], labels)
        self.by_key[key] = slot
        slot.labels, slot.users = labels, slot.users + 1
        return slot

    def release(self, slot: Slot) -> None:
        slot.users, slot.used_at = slot.users - 1, time.monotonic()
        self._freed.set()
        self._freed.clear()

    def tidy(self) -> None:
        """Close the connections that have been idle too long, and forget the closed ones."""
        for key, slot in list(self.by_key.items()):
            if not slot.connection.is_open or (not slot.users and time.monotonic() - slot.used_at > IDLE_SECONDS):
                self.by_key.pop(key).connection.close()

    async def close(self) -> None:
        while self.by_key:
            self.by_key.popitem()[1].connection.close()
        await asyncio.gather(*self._lifetimes, return_exceptions=True)

    def _admits(self, key: Key, labels: Labels) -> bool:
        """Whether the caller may have a slot now.

        Once half of the slots are busy, the rest are reserved for callers that do not hold most of the busy ones.
        """
        busy, most = [slot for slot in self._under_same_limit(key[0]) if slot.users], _limit_for(key[0])
        if self.find(key) in busy or len(busy) < most / 2:
            return True
        return len(busy) < most and not _is_among(labels, _majority(busy))

    def _unused_listing(self, key: Key) -> Slot | None:
        """Take over the server's idle listing connection, if there is one, to save starting another.

        A connection that has only listed tools holds no session's state.
        """
        slot = self.find((key[0], LISTING))
        if not slot or slot.users or slot.connection.has_been_called:
            return None
        return self.by_key.pop((key[0], LISTING))

    def _open(self, address: Address, labels: Labels) -> Slot:
        from .connection import MCPConnection

        self.tidy()
        if len(slots := self._under_same_limit(address)) >= _limit_for(address):
            if not (idle := [slot for slot in slots if not slot.users]):
                raise NoRoom
            min(idle, key=partial(_eviction_order, _majority(slots))).connection.close()
        processes = [each for each in self._lifetimes.values() if each.is_process and address.command]
        ending = [each.life for each in processes if not each.is_open] if len(processes) >= MOST_PROCESSES else []
        connection = MCPConnection(address, after=ending)
        self._lifetimes[connection.life] = connection
        connection.life.add_done_callback(self._lifetimes.pop)
        return Slot(connection, labels)

    def _under_same_limit(self, address: Address) -> list[Slot]:
        """Return the open slots that count against the same limit as this address."""
        alike = (slot for (other, _), slot in self.by_key.items() if bool(other.url) == bool(address.url))
        return [slot for slot in alike if slot.connection.is_open]


def _limit_for(address: Address) -> int:
    return MOST_OVER_HTTP if address.url else MOST_PROCESSES


def _majority(slots: list[Slot]) -> Labels:
    """Return the labels that over half of these slots have. This finds a tenant without knowing its label."""
    counts = Counter(label for slot in slots for label in slot.labels)
    return frozenset(label for label, count in counts.items() if count > len(slots) / 2)


def _eviction_order(majority: Labels, slot: Slot) -> tuple[bool, bool, float]:
    """Return the sort key for eviction: first a slot with no state, then the majority's, then the longest idle."""
    is_spare = slot.connection.has_started and not slot.connection.has_been_called
    return not is_spare, not _is_among(slot.labels, majority), slot.used_at


def _is_among(labels: Labels, majority: Labels) -> bool:
    return bool(majority) and majority <= labels
