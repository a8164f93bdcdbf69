"""One session that the watcher has in hand: while it is being read, and for as long as it has an open turn."""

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
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.pubsub.sending import Drafter
from sessions_app.models import Turn

from .calls import mode_of_permissions
from .models import WatchedCall, WatchedServer, WatchedSession
from .presence import announce_approvals, come_to_rest, note_presence
from .steer import Steering
from .transaction import open_transcript
from .transcript import SessionWriter

PAGES_AT_ONCE = 5  # that have few events, or none
GATHER_SECONDS = 0.03  # events come in bursts, and one transaction costs less than several
LONGEST_PAUSE_SECONDS = 30.0  # between two checks of an open turn
WRITING_TIME = timedelta(seconds=5)  # from an event until its journal's time has changed


@dataclass(frozen=True)
class Watching:
    """What all sessions of one connection share."""

    declaration: CopilotServer
    lease: Lease[WatchedServer]
    server: Server
    controls: Controls | None


class FollowedSession:
    def __init__(self, watching: Watching, remote_id: str, listed_at: datetime | None) -> None:
        self._watching, self.remote_id = watching, remote_id
        self._open_transcript = partial(open_transcript, watching.lease, remote_id)
        self._reader: Reader | None = None
        self._unstored: list[WatchedEvent] = []
        self._drafter: Drafter | None = None  # once the session has a row
        self._undrafted: list[WatchedEvent] = []
        self._stored_presence: Presence | None = None
        self._has_open_turn = self._is_changed = self._rows_need_a_look = True
        self._quiet_since = self._check_at = time.monotonic()
        self._is_held_up = False  # what was fetched could not be stored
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
        return self._is_changed or self.has_more or self._rows_need_a_look

    def note_change(self, *, in_rows: bool = False) -> None:
        if not self._must_read:
            self._read_at = time.monotonic() + GATHER_SECONDS
        self._is_changed, self._rows_need_a_look = True, self._rows_need_a_look or in_rows

    def step(self) -> None:
        """If it raises `SessionLocked`, nothing is lost, and it can be called again."""
        self._reader = self._reader or self._new_reader()
        if self._must_read:
            self._read(self._reader)
        else:
            self._check(self._reader)

    def start_afresh(self) -> None:
        self.close()
        self._reader, self._unstored, self.has_more, self._is_held_up = None, [], False, False
        self.note_change(in_rows=True)

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _new_reader(self) -> Reader:
        row = WatchedSession.objects.filter(server=self._watching.lease.row, remote_id=self.remote_id)
        last_event_id = row.values_list("last_event_id", flat=True).first()
        return reader_of(self._watching.server, self.remote_id, last_event_id or "")

    def _read(self, reader: Reader) -> None:
        if not (was_held_up := self._is_held_up):
            self._fetch(reader)
        if not self._unstored and (self.has_more or not self._must_store(reader)):
            self._check_at = min(self._check_at, time.monotonic() + 0.25)  # a change with no event may be a deletion
            return
        self._is_held_up = self._rows_need_a_look = True
        with self._open_transcript() as transcript:
            early = transcript.add(self._unstored)
            if not self.has_more:
                self._note_end_of_read(transcript, reader)
        self._unstored, self._is_held_up = early, False
        if transcript.session and not self._drafter:
            self._drafter = Drafter(transcript.session)
            self._pass_on_draft([])
        was_checked = self._stored_presence == reader.presence and not transcript.has_new_events
        if transcript.has_new_events:
            self._quiet_since = time.monotonic()
        if was_held_up:  # what it says is too old to act on
            self.note_change(in_rows=True)
        elif not self.has_more:
            self._act(transcript, reader)
            may_be_over = transcript.ending.is_over or not reader.presence.is_loaded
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
        """Without replies that are whole by now, such as those of earlier turns, or those of sub-agents."""
        ours = [*self._undrafted, *(event for event in events if not event.agent_id)]
        whole = {event.text("messageId") for event in ours if event.type == "assistant.message"}
        self._undrafted = [event for event in ours if event.type == DELTA and event.text("messageId") not in whole]
        if self._drafter:
            self._drafter.hear(self._undrafted)
            self._undrafted = []

    def _must_store(self, reader: Reader) -> bool:
        return self._rows_need_a_look or reader.presence != self._stored_presence

    def _note_end_of_read(self, transcript: SessionWriter, reader: Reader) -> None:
        watch = transcript.watch
        note_presence(transcript, reader.presence)
        watch.listed_at = self._listed_at or watch.listed_at
        last = watch.last_event_at
        is_written_since = not last or (self._listed_at or last) > last + WRITING_TIME
        watch.has_unread = not reader.could_read and (watch.has_unread or is_written_since or bool(transcript.turn))
        if transcript.turn and transcript.turn.state == Turn.State.PARKED:
            announce_approvals(transcript, 0)
            # A deploy may have turned steering on or off.
            theirs = WatchedCall.objects.filter(call__in=transcript.calls.unfinished().awaiting_approval())
            mode = mode_of_permissions(watch.server)
            theirs.exclude(mode__in=[mode, WatchedCall.Mode.SERVED]).update(mode=mode)

    def _check(self, reader: Reader) -> None:
        """Asks whether an open turn is still at work."""
        now = time.monotonic()
        quiet_seconds = now - self._quiet_since
        self._check_at = now + min(max(quiet_seconds, 1), LONGEST_PAUSE_SECONDS)
        if not (presence := reader.settled_presence()):
            self.note_change(in_rows=True)
            return
        if presence == self._stored_presence == Presence.BUSY and quiet_seconds > LONGEST_PAUSE_SECONDS:
            return
        with self._open_transcript() as transcript:
            come_to_rest(transcript, presence, quiet_seconds)
        self._act(transcript, reader)
        if self._has_open_turn:
            reader.listen()

    def _act(self, transcript: SessionWriter, reader: Reader) -> None:
        self._has_open_turn = bool(transcript.turn or transcript.next_prompt())
        if self._has_open_turn and reader.presence.is_loaded:
            if not transcript.ending.is_over:
                reader.listen()
            if controls := self._watching.controls:
                steering = Steering(self._watching.declaration, controls, self.remote_id, self._open_transcript)
                with suppress(NotLoaded):  # the next check finds it so
                    steering.act(transcript)
        if transcript.watch.failures:
            WatchedSession.objects.filter(pk=transcript.watch.pk).update(failures=0, failure="")
        self._stored_presence, self._rows_need_a_look = reader.presence, False
