"""Reading one session from where the caller left off, page by page. An event may come more than once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from sdk_bridge.copilot.errors import BridgeError

from .errors import NoJournal, NotLoaded
from .events import USAGE, WatchedEvent, parse_events
from .feed import MOST_HELD, Batch, Feed
from .server import READ_JOURNAL, READ_LOG, Presence, Server

PAGE_EVENTS = 100
NOTHING_YET = Batch([], set(), "", has_more=True, has_expired=False)


@dataclass(frozen=True)
class Page:
    events: list[WatchedEvent]
    has_more: bool


class Reader(ABC):
    def __init__(self, server: Server, session_id: str, last_event_id: str) -> None:
        self._server, self._session_id, self._last_event_id = server, session_id, last_event_id
        self._pages: Iterator[Page] | None = None
        self.presence = Presence.LOADED  # as it was last found
        self.could_read = True  # if not, the server has events that it will not give until the session is loaded

    def read(self) -> Page:
        """After the last page, it begins on what has happened since."""
        self._pages = self._pages or self._new_pages()
        try:
            page = next(self._pages)
        except NotLoaded:  # in the middle of reading
            self.close()
            return Page([], has_more=True)
        self._pages = self._pages if page.has_more else None
        self._last_event_id = last_durable_id(page.events) or self._last_event_id
        return page

    def settled_presence(self) -> Presence | None:
        """The session's presence, provided that all that led to it has been read."""
        presence = self._server.presence(self._session_id)
        if presence.is_loaded != self.presence.is_loaded:
            self._expect_no_more()
            return None
        if presence.is_loaded:
            self.presence = presence
        return None if presence.is_loaded and self._is_behind() else self.presence

    def listen(self) -> None:
        """The session is at work, and its next events are wanted as they happen."""

    def close(self) -> None:
        """Give up whatever is under way."""
        self._pages = None

    def _expect_no_more(self) -> None:
        """The session has been loaded or unloaded."""

    @abstractmethod
    def _new_pages(self) -> Iterator[Page]: ...

    @abstractmethod
    def _is_behind(self) -> bool: ...


class JournalReader(Reader):
    """A loaded session's log is quick to read, but has only recent usage. Its journal has all, a little late.

    A journal is always read forward and to its end, since the server keeps only so many unfinished reads.
    """

    _feed: Feed | None = None

    def listen(self) -> None:
        if self._feed:
            self._feed.listen()

    def close(self) -> None:
        super().close()
        self._close_feed()

    def _expect_no_more(self) -> None:
        if self._feed:  # a read that waits does not always hear of that
            self._feed.is_broken = True

    def _close_feed(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed = None

    def _is_behind(self) -> bool:
        return not self._feed or self._feed.is_behind()

    def _new_pages(self) -> Iterator[Page]:
        while feed := self._feed:
            if (events := feed.take()) or not feed.is_spent:
                yield from _in_pages(events, has_more=feed.is_broken)
            else:
                self._close_feed()
        self.presence = self._server.presence(self._session_id)
        if not self.presence.is_loaded:
            yield from self._journal(self._last_event_id)
            yield Page([], has_more=False)
            return
        self._feed = Feed(self._server, self._session_id)
        latest, is_enough = self._latest()
        if not is_enough:
            yield from self._journal(self._last_event_id)
        yield Page(latest, has_more=False)

    def _latest(self) -> tuple[list[WatchedEvent], bool]:
        """The end of the log, and whether nothing is missing between it and what has been read."""
        batch = self._ask(READ_LOG, direction="backward", max=PAGE_EVENTS)
        ids = [event.id for event in batch.events]
        reaches_back = self._last_event_id in ids
        new = batch.events[ids.index(self._last_event_id) + 1 :] if reaches_back else batch.events
        # Also if no message is new: usage comes before its message, and the feed may have begun between the two.
        usage = self._ask(READ_LOG, types=[USAGE], max=MOST_HELD).events
        # A parent that is not in the log is a record of usage. Its ephemeral twin has the same parent.
        lacks_usage = {event.parent_id for event in new} - {"", *ids, *(event.parent_id for event in usage)}
        recent_usage = [event for event in usage if batch.events[0].at <= event.at]
        return [*batch.events, *recent_usage], (reaches_back or not batch.has_more) and not lacks_usage

    def _journal(self, from_id: str) -> Iterator[Page]:
        """The pages before that event's are empty. Each waits for the next: an event may stand before its parent."""
        known: set[str] = {""}
        held: list[WatchedEvent] = []
        for batch in chain(self._journal_batches(), [None]):
            known |= batch.ids if batch else set()
            yield Page([replace(each, follows_gap=each.parent_id not in known) for each in held], has_more=True)
            held = batch.events if batch and from_id in known else []
        if from_id not in known and self.presence != Presence.GONE:  # the server lost it, or has yet to write it
            yield from self._journal("")

    def _journal_batches(self) -> Iterator[Batch]:
        while not self._server.journal_reads.acquire(blocking=False):
            yield NOTHING_YET
        try:
            yield (batch := self._ask(READ_JOURNAL, max=PAGE_EVENTS))
            while batch.has_more:
                batch = self._ask(READ_JOURNAL, max=PAGE_EVENTS, cursor=batch.cursor)
                if batch.has_expired:
                    raise BridgeError("The server dropped the read of its journal.")
                yield batch
        except NoJournal:
            self.presence = self.presence if self.presence.is_loaded else Presence.GONE
        finally:
            self._server.journal_reads.release()

    def _ask(self, method: str, **params: object) -> Batch:
        return self._server.link.ask(method, Batch.parse, sessionId=self._session_id, **params)


class PushReader(Reader):
    """For a CLI that sends each event to every client. What came earlier can be read only from a loaded session."""

    def _is_behind(self) -> bool:
        return self._server.has_pushed(self._session_id)

    def _new_pages(self) -> Iterator[Page]:
        server, session_id = self._server, self._session_id
        self.presence, self.could_read = server.presence(session_id), True
        pushed = server.take_pushed(session_id)
        events = pushed.events
        if pushed.after != self._last_event_id:
            if not self.presence.is_loaded:
                self.could_read = False
                yield Page([], has_more=False)
                return
            log = server.link.ask("session.getMessages", lambda got: parse_events(got["events"]), sessionId=session_id)
            ids = [event.id for event in log]
            start = ids.index(self._last_event_id) if self._last_event_id in ids else 0
            events = sorted([*log[start:], *events, *server.take_pushed(session_id).events], key=lambda each: each.at)
        server.note_read(session_id, last_durable_id(events) or self._last_event_id)
        yield from _in_pages(events, has_more=False)


def reader_of(server: Server, session_id: str, last_event_id: str) -> Reader:
    return (JournalReader if server.reads_journals else PushReader)(server, session_id, last_event_id)


def last_durable_id(events: list[WatchedEvent]) -> str:
    return next((event.id for event in reversed(events) if event.is_durable), "")


def _in_pages(events: list[WatchedEvent], *, has_more: bool) -> Iterator[Page]:
    for start in range(0, len(events) or 1, PAGE_EVENTS):
        yield Page(events[start : start + PAGE_EVENTS], has_more or start + PAGE_EVENTS < len(events))
