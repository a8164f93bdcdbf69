"""Storing a watched session's events, with the turns that they make up. The caller holds the session's lock."""

from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db.models import Max

from sdk_bridge.copilot.events import PermissionRequest, ToolRequest, ToolUse
from sdk_bridge.copilot.watch.ending import Ending, Stage, keeps_pending_work
from sdk_bridge.copilot.watch.events import (
    IDLE,
    MAY_COME_LATE,
    PermissionEnded,
    Prompted,
    ToolEnded,
    WatchedEvent,
    injected_by,
    meaning_of,
)
from sdk_bridge.jsontext import well_formed
from sessions_app.engine import log
from sessions_app.engine.db import execute, insertions
from sessions_app.engine.pubsub.sending import announce_change
from sessions_app.engine.sessions import add_turn
from sessions_app.engine.turns import announce_end, record_end
from sessions_app.models import Entry, Session, Turn, printable
from sessions_app.origins.copilot.raw_events import RawEvent, rows_for
from sessions_app.origins.copilot.translation import TOOL_END, entry_for
from sessions_app.redaction import storable

from .calls import WatchedCalls
from .models import SeenEvent, WatchedSession

State = Turn.State
NO_PROMPT = Prompted("", "", joins_turn=False)
# Outside a turn, these begin one with no prompt: a background task has ended, or the turn had been given up here.
WORK = {"assistant.turn_start", "assistant.message", "tool.execution_start"}
SUB_AGENTS_WORK = {"tool.execution_start"}


class SessionWriter:
    """Turns one session's events into turns, calls and log entries, within one transaction."""

    def __init__(self, watch: WatchedSession, session: Session | None) -> None:
        self.watch, self.session = watch, session
        self.ending = Ending(**watch.ending)
        self._entries: list[Entry] = []
        self._events: list[tuple[Turn, RawEvent]] = []
        self._seen: list[SeenEvent] = []
        self._latest = _latest_turn(session) if session else None
        self.has_new_events = False

    @property
    def turn(self) -> Turn | None:
        """The turn that is open on the server, if any."""
        return self._latest if self._latest and not self._latest.ended_at else None

    @property
    def calls(self) -> WatchedCalls:
        assert self._latest
        return WatchedCalls(self._latest, self.watch.server)

    def next_prompt(self) -> Turn | None:
        """Return the first turn that is queued here. It has a `started_at` once its prompt is being sent."""
        return self.session.turns.filter(state=State.QUEUED).first() if self.session else None

    def add(self, events: list[WatchedEvent]) -> list[WatchedEvent]:
        """Store the new events. Returns those that came before any turn, to be passed again with the next batch."""
        early: list[WatchedEvent] = []
        for event in self._new(events):
            self._apply(event := replace(event, data=storable(event.data)))
            early.append(event)
            if self._latest:
                for each in early:
                    self._keep(each, self._latest)
                early = []
        return early

    def end(self, cause: str = "", at: datetime | None = None, state: State = State.FAILED) -> None:
        """End the open turn as its events say. If they say nothing, it was cut short for this `cause`."""
        if not (turn := self.turn):
            return
        ending, at = self.ending, (None if self.ending.is_final else at) or self.watch.last_event_at or turn.created_at
        output = ending.text if ending.stage == Stage.COMPLETED else None
        error = cause if not ending.is_final else ending.text if ending.stage == Stage.FAILED else ""
        self._flush()
        self.calls.cancel_all(at, self._aborter)
        if ending.is_final:
            self.calls.note_ended(at)
        self._move(turn, State.RUNNING)
        state = State(ending.stage) if ending.is_final else state
        record_end(turn, state, at, output=output, error=error or "", code=ending.error_code, actor=self._aborter)
        if at >= self.watch.server.created_at:  # no signal for turns that ended before the server was declared
            announce_end(turn)
        self.ending = Ending()
        self.watch.aborts.pop(str(turn.id), None)

    def save(self) -> None:
        self._flush()
        SeenEvent.objects.bulk_create(self._seen)
        for of_turn, events in groupby(self._events, key=itemgetter(0)):
            execute(*insertions(*rows_for(of_turn, 0, map(itemgetter(1), events))))
        if turn := self.turn:
            self._move(turn, State.PARKED if self.calls.holds_up_turn() else State.RUNNING)
        self.watch.ending = vars(self.ending)
        self.watch.save()
        if self.session:
            announce_change(self.session)

    @property
    def _aborter(self) -> str:
        abort = self.watch.aborts.get(str(self._latest.id)) if self._latest else None
        return abort["actor"] if abort and abort["is_sent"] else ""

    def _new(self, events: list[WatchedEvent]) -> list[WatchedEvent]:
        floor = self.watch.pruned_until
        by_id = {printable(event.id): event for event in events if not floor or event.at > floor}
        parents = [printable(event.parent_id) for event in by_id.values() if event.follows_gap]
        stored = SeenEvent.objects.filter(session=self.session, event_id__in=[*by_id, *parents]).order_by()
        known = set(stored.values_list("event_id", flat=True)) if self.session and by_id else set()
        return [
            replace(event, id=key, follows_gap=event.follows_gap and event.parent_id not in known)
            for key, event in by_id.items()
            if key not in known
        ]

    def _apply(self, event: WatchedEvent) -> None:
        if meaning := meaning_of(event):
            self._flush()  # so that its own entries follow these
        if isinstance(meaning, Prompted):
            self._take_prompt(meaning, event)
        elif not self.turn and event.type in (SUB_AGENTS_WORK if event.agent_id else WORK):
            self._begin(NO_PROMPT, event.at)
            self.ending = Ending(Stage.COMPLETED, None, [event.agent_id]) if event.agent_id else self.ending
        elif (is_kept := keeps_pending_work(event)) is not None and self._latest:
            self._resume(event, is_kept=is_kept)
        if not self.turn:
            return
        self.ending = self.ending.after(event)
        match meaning:
            case ToolUse():
                self.calls.start_tool(meaning, event.id, event.at)
            case ToolRequest():
                self.calls.ask_tool(meaning, event.at)
            case ToolEnded():
                if not self.calls.end_tool(meaning, event.at):
                    self._entries += filter(None, [entry_for(self.turn, event.type, _data_of(event))])
            case PermissionRequest():
                self.calls.ask_permission(meaning, event.at)
            case PermissionEnded():
                self.calls.end_permission(meaning, event.at, self._aborter)
        is_idle = event.type == IDLE and not event.agent_id and event.at >= (self.watch.last_event_at or event.at)
        if self.ending.is_final and (is_idle or event.type == "session.shutdown"):
            self.end()

    def _take_prompt(self, prompt: Prompted, event: WatchedEvent) -> None:
        """Begin a turn with a prompt, or add it to the open one."""
        turn, has_no_work, source = self.turn, self.ending.stage == Stage.PROMPTED, injected_by(event.data)
        if is_own := not (turn and (prompt.joins_turn or has_no_work)) or bool(self._sent_turn(prompt)):
            self._begin(prompt, event.at)
        elif turn and (is_own := bool(prompt.text and has_no_work and not turn.prompt)):  # an injected one came first
            turn.prompt = prompt.text
            Turn.objects.filter(pk=turn.pk).update(prompt=turn.prompt)
            log.add_words(turn.session_id, prompt.text, turn_id=turn.id)
        if self.turn and (source or not is_own):
            data = {"text": event.text("content")} | ({"source": source} if source else {})
            log.append(Entry.of(self.turn, Entry.Kind.PROMPT, data, created_at=event.at), words=prompt.text)

    def _resume(self, event: WatchedEvent, *, is_kept: bool) -> None:
        self.ending = replace(self.ending, sub_agents=())  # they ended when the session was unloaded
        if not is_kept:
            self.end(
                "Its client program loaded the session again, and did not go on with this turn.", self.watch.unloaded_at
            )
            self.calls.note_ended(event.at)
        elif not self.turn and (uses := self.calls.unfinished_uses()):
            self.calls.note_ended(event.at)
            self._begin(NO_PROMPT, event.at)
            self.ending = Ending(Stage.CALLING)
            for number, use in enumerate(uses):
                self.calls.start_tool(use, f"{event.id}/{number}", event.at)

    def _begin(self, prompt: Prompted, at: datetime) -> None:
        session = self.session or self._create_session(at)
        if not (turn := self._sent_turn(prompt)):
            number = _make_room(session)
            turn = add_turn(session, number, prompt.text, created_at=at, started_at=at)
        sub_agents = self.ending.sub_agents if self.turn and self.ending.is_final else ()
        if sub_agents:
            self.calls.move_to(turn)
        self.end("The next prompt came before it had ended.")
        turn.move(State.RUNNING)
        if not self._latest and self.watch.pruned_until:
            self._note(turn, "pruned", at)
        self._latest, self.ending = turn, Ending(sub_agents=sub_agents)

    def _sent_turn(self, prompt: Prompted) -> Turn | None:
        """Return the queued turn whose prompt this is, if it was sent from here.

        A crash can lose the id of its message, and then the texts are compared.
        """
        if not (turn := self.next_prompt()) or not turn.started_at:
            return None
        if self.watch.sent_message_id and prompt.message_id:
            return turn if prompt.message_id == self.watch.sent_message_id else None
        return turn if prompt.text == well_formed(storable(turn.prompt)) else None

    def _create_session(self, at: datetime) -> Session:
        server = self.watch.server
        self.watch.session = self.session = Session.objects.create(
            agent=server.name,
            origin="watched",
            remote_id=self.watch.remote_id,
            runtime_id=server.runtime_id,
            created_at=at,
        )
        log.add_words(self.session.id, server.name)
        return self.session

    def _keep(self, event: WatchedEvent, turn: Turn) -> None:
        if event.type == IDLE:
            return
        if event.type in MAY_COME_LATE and event.at < turn.created_at:
            earlier = Turn.objects.filter(session=turn.session_id, created_at__lte=event.at).exclude(started_at=None)
            turn = earlier.exclude(state=State.QUEUED).last() or turn
        if event.follows_gap:
            self._note(turn, "gap", event.at)
        self._seen.append(SeenEvent(session_id=turn.session_id, event_id=event.id))
        self._events.append((turn, RawEvent(event.type, _data_of(event), event.at, event.id)))
        if event.type != TOOL_END and (entry := entry_for(turn, event.type, _data_of(event))):
            # The runtime does not correct its model here, so every reply but the last was said on the way.
            entry.data |= {"is_remark": True} if entry.kind == Entry.Kind.REPLY and not event.agent_id else {}
            entry.created_at = event.at
            self._entries.append(entry)
        self.watch.last_event_id = event.id if event.is_durable else self.watch.last_event_id
        self.watch.last_event_at = max(event.at, self.watch.last_event_at or event.at)
        self.has_new_events = True

    def _note(self, turn: Turn, code: str, at: datetime) -> None:
        self._events.append((turn, RawEvent(f"layover.{code}", {}, at)))
        self._entries.append(Entry.of(turn, Entry.Kind.NOTE, {"code": code}, created_at=at))

    def _flush(self) -> None:
        log.append(*self._entries)
        self._entries = []

    def _move(self, turn: Turn, state: State) -> None:
        if turn.state != state:
            turn.move(state)


def _data_of(event: WatchedEvent) -> dict[str, Any]:
    return {**event.data, "agentId": event.agent_id} if event.agent_id else event.data


def _latest_turn(session: Session) -> Turn | None:
    """Return the open turn, or else the last one, among those that have begun on the server."""
    begun = session.turns.exclude(state=State.QUEUED).exclude(started_at=None).defer("prompt", "output")
    return begun.filter(state__in=[State.RUNNING, State.PARKED]).first() or begun.last()


def _make_room(session: Session) -> int:
    """Return the number for a turn that the client program has begun, and renumber queued turns to follow it."""
    first_queued = session.turns.filter(state=State.QUEUED).values_list("number", flat=True).first()
    if not first_queued:
        return int(session.turns.aggregate(last=Max("number", default=0))["last"]) + 1
    for turn in session.turns.filter(number__gte=first_queued).order_by("-number").only("number"):
        Turn.objects.filter(pk=turn.pk).update(number=turn.number + 1)
    return first_queued
