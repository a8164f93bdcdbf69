"""Long polling for a loaded session's new events, on a CLI that does not push them."""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from sdk_bridge.copilot.framing import Message
from sdk_bridge.copilot.rpc import result_of

from .errors import NotLoaded
from .events import IDLE, WatchedEvent, parse_events
from .server import READ_LOG, Server

MOST_HELD = 1000
WAIT_MILLISECONDS = 20_000


@dataclass(frozen=True)
class Batch:
    """The reply to one read of a session's event log or journal."""

    events: list[WatchedEvent]
    ids: set[str]  # the server's own ids, including those of events that parsing drops
    cursor: str
    has_more: bool
    has_expired: bool  # the request's cursor had expired

    @classmethod
    def parse(cls, reply: Any) -> Self:
        wires, has_expired = reply["events"], reply.get("cursorStatus") == "expired"
        ids = {str(wire["id"]) for wire in wires}
        return cls(parse_events(wires), ids, reply["cursor"], bool(reply.get("hasMore")), has_expired)


class Feed:
    """A buffer of one loaded session's new events, which is filled by long polling.

    While it listens, one read always waits at the server, and the connection's own thread starts the next. So a turn's
    last events are here before its client program can delete the session, however busy the caller is. It stops
    listening when the session is idle, since reads would keep the session loaded.
    """

    def __init__(self, server: Server, session_id: str) -> None:
        self._server, self._session_id = server, session_id
        self._cursor = server.link.ask("session.eventLog.tail", lambda reply: reply["cursor"], sessionId=session_id)
        self._held: deque[WatchedEvent] = deque()
        self._is_listening = self._is_closed = False
        self.is_broken = False  # it may have missed events

    @property
    def is_spent(self) -> bool:
        return self.is_broken and not self._held

    def take(self) -> list[WatchedEvent]:
        if not (self._is_listening or self.is_broken):
            try:
                self._keep(self._read(self._cursor))
            except NotLoaded:
                self.is_broken = True
        return [self._held.popleft() for _ in range(len(self._held))]

    def is_behind(self) -> bool:
        try:
            batch = self._read(self._cursor)
        except NotLoaded:
            return True
        return bool(batch.events or batch.has_more or self._held or self.is_broken)

    def listen(self) -> None:
        if not (self._is_listening or self.is_broken):
            self._is_listening = True
            self._wait()

    def close(self) -> None:
        self._is_closed = True
        if self._held:
            self._server.mark_changed(self._session_id)

    def _read(self, cursor: str) -> Batch:
        return self._server.link.ask(READ_LOG, Batch.parse, sessionId=self._session_id, cursor=cursor, max=MOST_HELD)

    def _wait(self) -> None:
        params = {"sessionId": self._session_id, "cursor": self._cursor, "max": MOST_HELD, "waitMs": WAIT_MILLISECONDS}
        self._server.link.begin(READ_LOG, params).add_done_callback(self._receive)

    def _receive(self, reply: Future[Message]) -> None:
        try:
            self._keep(batch := Batch.parse(result_of(READ_LOG, reply.result())))
            has_news = bool(batch.events) or self.is_broken
            is_idle = any(event.type == IDLE for event in batch.events)
            if is_idle or self._is_closed or self.is_broken or len(self._held) >= MOST_HELD:
                self._is_listening = False
            else:
                self._wait()
        except Exception:  # the caller then reads afresh, and meets the same error on its own thread
            has_news = self.is_broken = True
        if has_news:
            self._server.mark_changed(self._session_id)

    def _keep(self, batch: Batch) -> None:
        if batch.has_expired:
            self.is_broken = True
            return
        self._held += batch.events
        self._cursor = batch.cursor
        if batch.has_more:
            self._server.mark_changed(self._session_id)
