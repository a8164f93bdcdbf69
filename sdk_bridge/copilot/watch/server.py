"""A headless Copilot server, as a second client sees it. Nothing here changes a session."""

import threading
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sdk_bridge.copilot.framing import Message

from .errors import NotLoaded
from .events import WatchedEvent, moment, parse_events
from .link import Link

READ_LOG, READ_JOURNAL = "session.eventLog.read", "sessions.readPersistedEvents"
# The methods that say whether a session is busy, best first, each with the field of its reply that says so.
# The last shows only that the session is loaded.
PRESENCE_FIELDS = {
    "session.metadata.activity": "hasActiveWork",
    "session.metadata.isProcessing": "processing",
    "session.model.getCurrent": "",
}
MAX_ID_CHARACTERS = 255
MOST_JOURNAL_READS = 4  # the server keeps eight unfinished reads, and a ninth could end a client program's
MOST_PUSHED = 10_000  # the most events to buffer for one session. Past that, the session is read afresh.


class Presence(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    LOADED = "loaded"  # busy or idle, on a CLI that does not say which
    UNLOADED = "unloaded"
    GONE = "gone"

    @property
    def is_loaded(self) -> bool:
        return self not in (Presence.UNLOADED, Presence.GONE)


@dataclass
class Pushed:
    """The events that a server has pushed for one session. `after` is the id of the last event read before them."""

    events: list[WatchedEvent]
    after: str | None = None


class Server:
    def __init__(self, address: str, token: str, seconds: float) -> None:
        """Connect to a server, and find out what it can do. No request waits for longer than `seconds`."""
        self._news = threading.Condition()
        self._changed: dict[str, None] = {}
        self._pushed: dict[str, Pushed] = {}
        self.reads_journals = False
        self.journal_reads = threading.Semaphore(MOST_JOURNAL_READS)
        self.link = Link(address, token, seconds, self._receive)
        try:
            # A CLI that lacks these methods pushes each event to every client.
            self.reads_journals = self.link.has(READ_JOURNAL) and self.link.has(READ_LOG)
            self._presence_method = next(filter(self.link.has, PRESENCE_FIELDS), "session.getMessages")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.link.close()

    def ping(self) -> None:
        self.link.ask("ping", bool)

    def sessions(self) -> dict[str, datetime]:
        """Return the time at which each session's journal was last written, by session id and newest first."""

        def parse(listed: Any) -> dict[str, datetime]:
            pairs = [(each["sessionId"], moment(each.get("modifiedTime"))) for each in listed["sessions"]]
            return dict(sorted((pair for pair in pairs if _is_id(pair[0])), key=lambda pair: pair[1], reverse=True))

        return self.link.ask("session.list", parse)

    def presence(self, session_id: str) -> Presence:
        """Ask whether a session is loaded, and whether it is busy.

        Like every request about a loaded session, this restarts the clock of `--session-idle-timeout`.
        """
        field = PRESENCE_FIELDS.get(self._presence_method)
        try:
            is_busy = self.link.ask(self._presence_method, lambda reply: field and reply[field], sessionId=session_id)
        except NotLoaded:
            return Presence.UNLOADED
        return Presence.LOADED if not field else Presence.BUSY if is_busy else Presence.IDLE

    def take_changed(self, seconds: float) -> list[str]:
        """Return and forget the ids of the sessions that have changed, waiting up to `seconds` if there is none."""
        with self._news:
            self._news.wait_for(lambda: self._changed, seconds)
            changed, self._changed = list(self._changed), {}
        self.link.raise_if_closed()
        return changed

    def mark_changed(self, session_id: str) -> None:
        with self._news:
            self._changed[session_id] = None
            self._news.notify()

    def has_pushed(self, session_id: str) -> bool:
        with self._news:
            return session_id in self._pushed and bool(self._pushed[session_id].events)

    def take_pushed(self, session_id: str) -> Pushed:
        with self._news:
            return self._pushed.pop(session_id, Pushed([]))

    def note_read(self, session_id: str, last_event_id: str) -> None:
        """Record the last event that was read. Whatever has been pushed since `take_pushed` follows that event."""
        with self._news:
            if len(self._pushed) > MOST_PUSHED:
                self._pushed = {key: each for key, each in self._pushed.items() if each.events}
            self._pushed.setdefault(session_id, Pushed([])).after = last_event_id

    def _receive(self, message: Message) -> None:
        params = message.get("params")
        if not isinstance(params, dict) or not _is_id(session_id := params.get("sessionId", "")):
            return
        if message["method"] == "session.lifecycle":
            self.mark_changed(session_id)
        elif message["method"] == "session.event" and not self.reads_journals:
            self._hold(session_id, parse_events([params["event"]]))

    def _hold(self, session_id: str, events: list[WatchedEvent]) -> None:
        if not events:
            return
        with self._news:
            (pushed := self._pushed.setdefault(session_id, Pushed([]))).events.extend(events)
            if len(pushed.events) > MOST_PUSHED:
                del self._pushed[session_id]
            self.mark_changed(session_id)


def _is_id(value: object) -> bool:
    """Whether a value can be a session's id, which is also the name of a folder."""
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARACTERS and value.isprintable()
