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
        self.presence = Presence.LOADED  # as of the last check
        self.could_read = True  # False if the server has events that it gives only once the session is loaded

    def read(self) -> Page:
        """Return the next page of events. After the last page, the next call starts on what has happened since."""
        self._pages = self._pages or self._new_pages()
        try:
            page = next(self._pages)
        except NotLoaded:  # the session was unloaded in the middle of the read
            self.close()
            return Page([], has_more=True)
        self._pages = self._pages if page.has_more else None
        self._last_event_id = last_durable_id(page.events) or self._last_event_id
        return page

    def settled_presence(self) -> Presence | None:
        """Return the session's presence, or None if the events that led to it have not all been read."""
        presence = self._server.presence(self._session_id)
        if presence.is_loaded != self.presence.is_loaded:
            self._expect_no_more()
            return None
        if presence.is_loaded:
            self.presence = presence
        return None if presence.is_loaded and self._is_behind() else self.presence

    def listen(self) -> None:
        """Start receiving the session's events as they happen. Call it while the session is at work."""

    def close(self) -> None:
        """Abandon any read that is under way."""
        self._pages = None

    def _expect_no_more(self) -> None:
        """Stop waiting for live events, because the session has been loaded or unloaded since the last read."""

    @abstractmethod
    def _new_pages(self) -> Iterator[Page]: ...

    @abstractmethod
    def _is_behind(self) -> bool: ...


class JournalReader(Reader):
    """A reader for a CLI that serves a session's event log and its journal on request.

    A loaded session's log is quick to read, but has only recent usage. Its journal has everything, a little late. A
    journal is always read forward and to its end, since the server keeps only a few unfinished reads.
    """

    _feed: Feed | None = None

    def listen(self) -> None:
        if self._feed:
            self._feed.listen()

    def close(self) -> None:
        super().close()
        self._close_feed()

    def _expect_no_more(self) -> None:
        if self._feed:  # a long poll does not always notice a load or an unload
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
        """Return the log's latest events, and whether nothing is missing between them and those already read."""
        batch = self._ask(READ_LOG, direction="backward", max=PAGE_EVENTS)
        ids = [event.id for event in batch.events]
        reaches_back = self._last_event_id in ids
        new = batch.events[ids.index(self._last_event_id) + 1 :] if reaches_back else batch.events
        # Read usage even if no message is new: it precedes its message, and the feed may have begun between the two.
        usage = self._ask(READ_LOG, types=[USAGE], max=MOST_HELD).events
        # A parent that the log lacks is a usage record in the journal.
        # The log's ephemeral event for the same usage, if it is still there, has that same parent.
        lacks_usage = {event.parent_id for event in new} - {"", *ids, *(event.parent_id for event in usage)}
        recent_usage = [event for event in usage if batch.events[0].at <= event.at]
        return [*batch.events, *recent_usage], (reaches_back or not batch.has_more) and not lacks_usage

    def _journal(self, from_id: str) -> Iterator[Page]:
        """Yield the journal's pages. Those before the page with the event `from_id` are empty.

        Each page is held back until the next has been read, since an event may come before its parent.
        """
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
    """A reader for a CLI that pushes each event to every client.

    Earlier events can be read only while the session is loaded.
    """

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
