"""The watcher's state for one session, kept while the session is being read and while it has an open turn."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from sdk_bridge.copilot.events import DELTA
from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import NotLoaded
from sdk_bridge.copilot.watch.events import WatchedEvent
from sdk_bridge.copilot.watch.readers import PAGE_EVENTS, Reader, reader_of
from sdk_bridge.copilot.watch.server import Presence, Server
from sessions_app.agents import CopilotServer
from sessions_app.engine.db import Lease
from sessions_app.engine.pubsub.sending import Drafter
from sessions_app.models import Turn

from .calls import mode_of_permissions
from .models import WatchedCall, WatchedServer, WatchedSession
from .presence import announce_approvals, come_to_rest, note_presence
from .steer import Steering
from .transaction import open_writer
from .writer import SessionWriter

PAGES_AT_ONCE = 5  # read in one step, if they have few events or none
GATHER_SECONDS = 0.03  # events come in bursts, and one transaction costs less than several
LONGEST_PAUSE_SECONDS = 30.0  # between two checks of an open turn
WRITING_TIME = timedelta(seconds=5)  # from an event until its journal's time has changed


@dataclass(frozen=True)
class Watching:
    """The declaration, the lease and the connection that all sessions of one server share."""

    declaration: CopilotServer
    lease: Lease[WatchedServer]
    server: Server
    controls: Controls | None


class FollowedSession:
    """Reads one session's events, stores them, and has Layover's answers sent, a step at a time."""

    def __init__(self, watching: Watching, remote_id: str, listed_at: datetime | None) -> None:
        self._watching, self.remote_id = watching, remote_id
        self._open_writer = partial(open_writer, watching.lease, remote_id)
        self._reader: Reader | None = None
        self._unstored: list[WatchedEvent] = []
        self._drafter: Drafter | None = None  # once the session has a row
        self._undrafted: list[WatchedEvent] = []
        self._stored_presence: Presence | None = None
        self._has_open_turn = self._is_changed = self._must_check_rows = True
        self._quiet_since = self._check_at = time.monotonic()
        self._store_failed = False  # what was fetched could not be stored
        self.has_more = False  # it is in the middle of a long read
        self._listed_at = listed_at
        self.retry_at = self._read_at = 0.0

    @property
    def is_done(self) -> bool:
        return not (self._has_open_turn or self._must_read)

    @property
    def due_at(self) -> float:
        return max(self.retry_at, self._read_at if self._must_read else self._check_at)

    @property
    def _must_read(self) -> bool:
        return self._is_changed or self.has_more or self._must_check_rows

    def note_change(self, *, in_rows: bool = False) -> None:
        if not self._must_read:
            self._read_at = time.monotonic() + GATHER_SECONDS
        self._is_changed, self._must_check_rows = True, self._must_check_rows or in_rows

    def step(self) -> None:
        """Read and store the session's new events, or else check its open turn.

        If this raises `SessionLocked`, nothing is lost, and it can be called again.
        """
        self._reader = self._reader or self._new_reader()
        if self._must_read:
            self._read(self._reader)
        else:
            self._check(self._reader)

    def start_afresh(self) -> None:
        self.close()
        self._reader, self._unstored, self.has_more, self._store_failed = None, [], False, False
        self.note_change(in_rows=True)

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _new_reader(self) -> Reader:
        row = WatchedSession.objects.filter(server=self._watching.lease.row, remote_id=self.remote_id)
        last_event_id = row.values_list("last_event_id", flat=True).first()
        return reader_of(self._watching.server, self.remote_id, last_event_id or "")

    def _read(self, reader: Reader) -> None:
        if not (is_retry := self._store_failed):
            self._fetch(reader)
        is_unchanged = not self._must_check_rows and reader.presence == self._stored_presence
        if not self._unstored and (self.has_more or is_unchanged):
            self._check_at = min(self._check_at, time.monotonic() + 0.25)  # a change with no event may be a deletion
            return
        self._store_failed = self._must_check_rows = True
        with self._open_writer() as writer:
            early = writer.add(self._unstored)
            if not self.has_more:
                self._note_end_of_read(writer, reader)
        self._unstored, self._store_failed = early, False
        if writer.session and not self._drafter:
            self._drafter = Drafter(writer.session)
            self._pass_on_draft([])
        was_checked = self._stored_presence == reader.presence and not writer.has_new_events
        if writer.has_new_events:
            self._quiet_since = time.monotonic()
        if is_retry:  # what was fetched before the failure is too old to act on
            self.note_change(in_rows=True)
        elif not self.has_more:
            self._act(writer, reader)
            may_be_over = writer.ending.is_over or not reader.presence.is_loaded
            self._check_at = time.monotonic() + (0 if may_be_over and not was_checked else 1)

    def _fetch(self, reader: Reader) -> None:
        self._is_changed = self._is_changed and self.has_more  # a long read may end before what changed meanwhile
        for _ in range(PAGES_AT_ONCE):
            page = reader.read()
            self._unstored += [event for event in page.events if event.type != DELTA]
            self._pass_on_draft(page.events)
            self.has_more = page.has_more
            if not page.has_more or len(self._unstored) >= PAGE_EVENTS:
                return

    def _pass_on_draft(self, events: list[WatchedEvent]) -> None:
        """Publish the pieces of the reply that the model is writing.

        Those of sub-agents are left out, and so are those of replies that are complete by now, as in earlier turns.
        """
        ours = [*self._undrafted, *(event for event in events if not event.agent_id)]
        whole = {event.text("messageId") for event in ours if event.type == "assistant.message"}
        self._undrafted = [event for event in ours if event.type == DELTA and event.text("messageId") not in whole]
        if self._drafter:
            self._drafter.hear(self._undrafted)
            self._undrafted = []

    def _note_end_of_read(self, writer: SessionWriter, reader: Reader) -> None:
        watch = writer.watch
        note_presence(writer, reader.presence)
        watch.listed_at = self._listed_at or watch.listed_at
        last = watch.last_event_at
        is_written_since = not last or (self._listed_at or last) > last + WRITING_TIME
        watch.has_unread = not reader.could_read and (watch.has_unread or is_written_since or bool(writer.turn))
        if writer.turn and writer.turn.state == Turn.State.PARKED:
            announce_approvals(writer, 0)
            # A deploy may have turned steering on or off.
            theirs = WatchedCall.objects.filter(call__in=writer.calls.unfinished().awaiting_approval())
            mode = mode_of_permissions(watch.server)
            theirs.exclude(mode__in=[mode, WatchedCall.Mode.SERVED]).update(mode=mode)

    def _check(self, reader: Reader) -> None:
        """Ask the server whether the open turn is still at work, and end the turn if it is over."""
        now = time.monotonic()
        quiet_seconds = now - self._quiet_since
        self._check_at = now + min(max(quiet_seconds, 1), LONGEST_PAUSE_SECONDS)
        if not (presence := reader.settled_presence()):
            self.note_change(in_rows=True)
            return
        if presence == self._stored_presence == Presence.BUSY and quiet_seconds > LONGEST_PAUSE_SECONDS:
            return
        with self._open_writer() as writer:
            come_to_rest(writer, presence, quiet_seconds)
        self._act(writer, reader)
        if self._has_open_turn:
            reader.listen()

    def _act(self, writer: SessionWriter, reader: Reader) -> None:
        self._has_open_turn = bool(writer.turn or writer.next_prompt())
        if self._has_open_turn and reader.presence.is_loaded:
            if not writer.ending.is_over:
                reader.listen()
            if controls := self._watching.controls:
                steering = Steering(self._watching.declaration, controls, self.remote_id, self._open_writer)
                with suppress(NotLoaded):  # the next check finds it so
                    steering.act(writer)
        if writer.watch.failures:
            WatchedSession.objects.filter(pk=writer.watch.pk).update(failures=0, failure="")
        self._stored_presence, self._must_check_rows = reader.presence, False
