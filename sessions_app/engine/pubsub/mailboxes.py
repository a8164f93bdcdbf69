"""This process's followers, and the pub/sub messages that each has yet to read."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from sessions_app.models import Session

MOST_PIECES = 100  # a reader that falls further behind waits for the draft to be sent whole


@dataclass(frozen=True)
class DraftPiece:
    """A piece of a draft. Its `text` follows the draft's first `offset` characters."""

    session: str
    fence: int  # of the advance that writes it
    message: str
    offset: int
    text: str


Broadcast = DraftPiece | None  # None says that rows have changed


class Mailbox:
    """One follower's unread pub/sub messages. `wake` is called from any thread, and must not block."""

    def __init__(self, channel: str, wake: Callable[[], object]) -> None:
        self.channel, self._wake = channel, wake
        self._has_changed = True
        self._pieces: deque[DraftPiece] = deque(maxlen=MOST_PIECES)

    def take(self) -> tuple[bool, list[DraftPiece]]:
        with _lock:
            taken = self._has_changed, list(self._pieces)
            self._has_changed = False
            self._pieces.clear()
        return taken

    def _put(self, broadcast: Broadcast) -> None:
        if broadcast is None:
            self._has_changed = True
        else:
            if broadcast.offset == 0:  # it has all that the earlier ones do
                self._pieces = deque((each for each in self._pieces if each.message != broadcast.message), MOST_PIECES)
            self._pieces.append(broadcast)
        self._wake()


_lock = threading.Lock()
_open: dict[str, set[Mailbox]] = {}


def channel_of(session: Session) -> str:
    """Return the channel of a session's whole tree, since a child's question matters to its parent's followers."""
    return str(session.root_id or session.pk)


def add(mailbox: Mailbox) -> None:
    with _lock:
        _open.setdefault(mailbox.channel, set()).add(mailbox)


def remove(mailbox: Mailbox) -> None:
    with _lock:
        _open[mailbox.channel].remove(mailbox)
        if not _open[mailbox.channel]:
            del _open[mailbox.channel]


def channels() -> set[str]:
    with _lock:
        return set(_open)


def deliver(channel: str, broadcast: Broadcast) -> None:
    with _lock:
        for mailbox in _open.get(channel, ()):
            mailbox._put(broadcast)
