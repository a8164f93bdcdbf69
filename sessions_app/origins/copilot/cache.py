"""A cache of the sessions that stay loaded in a worker's runtime.

It only saves time, and no guarantee depends on it.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import UUID

from sdk_bridge.copilot.conversation import Conversation
from sessions_app.engine.background import BackgroundLoop
from sessions_app.engine.db import release_connection

MAX_LOADED = 32
# Keep up to 256 more sessions loaded for 30 s while their handlers run, to avoid a restore.
HANDLER_SECONDS, MOST_AWAITING_HANDLERS = 30.0, 256
# The runtime fails a call that has waited for 30 minutes, and then lets the model go on unattended.
MAX_SECONDS = 600.0
TIDY_SECONDS = 30.0


@dataclass
class Slot:
    """A session's place in the runtime. Whoever holds `lock` may use it."""

    conversation: Conversation | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    fence: int | None = None  # of the checkpoint that its conversation is at
    given: dict[str, str] = field(default_factory=dict, repr=False)  # values that its commands got, with their names
    _since: float = 0
    _awaits_handler: bool = False
    _waiting: frozenset[str] = frozenset()

    def keep(self, fence: int, *, awaits_handler: bool = False) -> None:
        """Record that the conversation is at this checkpoint.

        Its age counts from the oldest request that is still open.
        """
        waiting = frozenset(self.conversation.waiting if self.conversation else ())
        if not waiting & self._waiting:
            self._since = time.monotonic()
        self.fence, self._waiting, self._awaits_handler = fence, waiting, awaits_handler

    @property
    def will_soon_go_on(self) -> bool:
        return self._awaits_handler and self.age < HANDLER_SECONDS

    @property
    def age(self) -> float:
        return time.monotonic() - self._since

    def unload(self) -> None:
        conversation, self.conversation, self._waiting = self.conversation, None, frozenset()
        if conversation:
            release_connection()
            conversation.close()


class SessionCache(BackgroundLoop):
    """The sessions that are loaded in this worker's runtimes. Its thread unloads those that have grown old."""

    name = "layover-unload"

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()  # guard: one thread for the cache
        self._slots: dict[UUID, Slot] = {}

    @contextmanager
    def slot(self, session_id: UUID) -> Iterator[Slot]:
        """Hold a session's slot during the block.

        This waits for any thread of this worker that has lost the lease, but has yet to notice.
        """
        with self._lock:
            slot = self._slots.setdefault(session_id, Slot())
            slot.users += 1
        self.start()
        release_connection()
        try:
            with slot.lock:  # guard: one thread for a loaded session
                if slot.age > MAX_SECONDS:
                    slot.unload()
                yield slot
        finally:
            with self._lock:
                slot.users -= 1
                if not slot.users and not slot.conversation:
                    del self._slots[session_id]

    def tidy(self) -> None:
        """Unload the sessions that are too old, and the oldest of those that are too many."""
        with self._lock:
            unused = sorted(
                (slot.age, key, slot.will_soon_go_on) for key, slot in self._slots.items() if not slot.users
            )
        room = {False: MAX_LOADED, True: MOST_AWAITING_HANDLERS}
        for age, session_id, will_soon_go_on in unused:
            room[will_soon_go_on] -= 1
            if room[will_soon_go_on] < 0 or age > MAX_SECONDS:
                self.unload_if_unused(session_id)

    def unload_all(self) -> None:
        """Unload every cached session that no thread is using."""
        for session_id in list(self._slots):
            self.unload_if_unused(session_id)

    def unload_if_unused(self, session_id: UUID) -> None:
        if (slot := self._slots.get(session_id)) and not slot.users:
            with self.slot(session_id) as slot:
                slot.unload()

    def is_needed(self) -> bool:
        return bool(self._slots)

    def run_round(self) -> None:
        time.sleep(TIDY_SECONDS)
        self.tidy()
