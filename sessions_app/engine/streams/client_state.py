"""What one client has been told, and the events that bring it up to date. No I/O.

It keeps checksums and no text, so an open stream is small. Whatever the client has that is no longer true, such as
the draft of an attempt that was repeated, is taken back with a snapshot of what still is.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core as ag

from sessions_app.engine.pubsub.mailboxes import DraftPiece

from .parts import Part, Text, ToolOutput, checksum, more_text, snapshot

WAITING = "layover.waiting"
MIDWAY = "midway"  # the id of an event after which the client has a draft, or half of a part
END = "end"
POSITION = re.compile(r"(\d{1,9})-(\d{1,9})-(\d{1,10})")

EventWithId = tuple[ag.BaseEvent, str]  # with its id


@dataclass(frozen=True)
class Writer:
    """The advance whose drafts count."""

    turn: str
    fence: int


@dataclass(frozen=True)
class Stored:
    """What the database has of a run at one moment."""

    parts: list[Part]
    writer: Writer | None = None
    waiting: list[dict[str, Any]] = field(default_factory=list)
    ending: ag.BaseEvent | None = None
    earlier: Callable[[], list[Part]] = list  # of the turns before those that are followed, for a snapshot


@dataclass
class Draft:
    id: str
    writer: Writer
    length: int = 0
    checksum: int = 0

    def starts(self, text: str) -> bool:
        return len(text) >= self.length and zlib.crc32(text[: self.length].encode()) == self.checksum

    def add(self, text: str) -> None:
        self.length, self.checksum = self.length + len(text), zlib.crc32(text.encode(), self.checksum)


class ClientState:
    """What one client has been sent. `last_id` is the id of the last event that it got on an earlier connection."""

    def __init__(self, last_id: str = "") -> None:
        self._last_id = last_id
        self._parts: dict[str, int] = {}  # the checksums of texts and calls, in their order
        self._results: dict[str, int] = {}  # which come in any order
        self._drafts: list[Draft] = []  # only the last is still open
        self.writer: Writer | None = None
        self._waiting: int | None = None if last_id else _checksum_of([])
        self.has_ended = False

    def catch_up(self, stored: Stored) -> list[EventWithId]:
        parts = [part for part in stored.parts if not isinstance(part, ToolOutput)]
        results = [part for part in stored.parts if isinstance(part, ToolOutput)]
        self.writer = stored.writer
        sent = self._reconnect(stored, parts, results) if self._last_id else self._take_back(stored, parts, results)
        for part in stored.parts:
            if part.id not in (known := self._results if isinstance(part, ToolOutput) else self._parts):
                events = self._finish_draft(part) if isinstance(part, Text) and self._drafts else part.events()
                known[part.id] = checksum(part)
                if isinstance(part, Text) and part.files:
                    events = [self._snapshot_of_known(stored)]
                sent += self._with_ids(events)
        if self._waiting != (waiting := _checksum_of(stored.waiting)):
            self._waiting = waiting
            sent += self._with_ids([ag.CustomEvent(name=WAITING, value=stored.waiting)])
        if stored.ending:
            self.has_ended = True
            sent.append((stored.ending, END))
        return sent

    def add_piece(self, piece: DraftPiece) -> list[EventWithId]:
        """Return the events for a piece of a draft. A piece that is late, repeated or early gives none."""
        if self.has_ended or not (writer := self.writer) or piece.fence != writer.fence:
            return []
        message_id, events = f"{writer.turn}:{piece.message}", list[ag.BaseEvent]()
        if not (self._drafts and self._drafts[-1].id == message_id):
            if piece.offset or message_id in self._parts or any(draft.id == message_id for draft in self._drafts):
                return []
            events += [*self._close_draft(), ag.TextMessageStartEvent(message_id=message_id, role="assistant")]
            self._drafts.append(Draft(message_id, writer))
        draft = self._drafts[-1]
        if piece.offset <= draft.length:
            draft.add(more := piece.text[draft.length - piece.offset :])
            events += more_text(message_id, more)
        return self._with_ids(events)

    def _reconnect(self, stored: Stored, parts: Sequence[Part], results: Sequence[Part]) -> list[EventWithId]:
        """Resume from the client's last event id, or else return a snapshot.

        If the client has exactly the start of what is stored, it is told only the rest.
        """
        last_id, self._last_id = self._last_id, ""
        if position := POSITION.fullmatch(last_id):
            self._know(parts[: int(position[1])], results[: int(position[2])])
            if self._position() == last_id:
                return []
        self._know(parts, results)
        return self._with_ids([snapshot([*stored.earlier(), *stored.parts])])

    def _take_back(self, stored: Stored, parts: Sequence[Part], results: Sequence[ToolOutput]) -> list[EventWithId]:
        agreed = 0
        for known, part in zip(self._parts.items(), parts, strict=False):
            if known != (part.id, checksum(part)):
                break
            agreed += 1
        calls = {part.id for part in parts[:agreed]}
        kept = [part for part in results if part.call in calls and self._results.get(part.id) == checksum(part)]
        if (agreed, len(kept)) == (len(self._parts), len(self._results)) and self._drafts_lead_to(parts[agreed:]):
            return []
        closing = self._with_ids(self._close_draft())
        self._drafts = []
        self._know(parts[:agreed], kept)
        return closing + self._with_ids([self._snapshot_of_known(stored)])

    def _snapshot_of_known(self, stored: Stored) -> ag.BaseEvent:
        known = [part for part in stored.parts if part.id in self._parts or part.id in self._results]
        return snapshot([*stored.earlier(), *known])

    def _drafts_lead_to(self, new: Sequence[Part]) -> bool:
        """Whether each draft is the start of the next new part, or may yet become one."""
        for draft, part in zip(self._drafts, new, strict=False):
            if not (isinstance(part, Text) and part.id == draft.id and draft.starts(part.text)):
                return False
            if draft is not self._drafts[-1] and len(part.text) > draft.length:
                return False
        return all(draft.writer == self.writer for draft in self._drafts[len(new) :])

    def _finish_draft(self, part: Text) -> list[ag.BaseEvent]:
        draft = self._drafts.pop(0)
        rest = more_text(draft.id, part.text[draft.length :])
        return [] if self._drafts else [*rest, ag.TextMessageEndEvent(message_id=draft.id)]

    def _close_draft(self) -> list[ag.BaseEvent]:
        return [ag.TextMessageEndEvent(message_id=draft.id) for draft in self._drafts[-1:]]

    def _know(self, parts: Sequence[Part], results: Sequence[Part]) -> None:
        self._parts, self._results = ({part.id: checksum(part) for part in parts} for parts in (parts, results))

    def _with_ids(self, events: list[ag.BaseEvent]) -> list[EventWithId]:
        """Pair events with their ids.

        Only the last can get a position to resume from, since only it leaves the client with all that is known here.
        """
        last = MIDWAY if self._drafts else self._position()
        return [(event, last if event is events[-1] else MIDWAY) for event in events]

    def _position(self) -> str:
        total = sum(self._parts.values()) + sum(self._results.values())
        return f"{len(self._parts)}-{len(self._results)}-{total % 2**32}"


def _checksum_of(value: object) -> int:
    return zlib.crc32(ascii(value).encode())
