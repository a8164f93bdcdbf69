"""One session while it is loaded in a runtime."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty
from typing import Any

from .config import SessionConfig
from .errors import BridgeError, JournalLost
from .events import BROADCASTS, Answer, Event, Request
from .framing import Message
from .journal import Journal
from .progress import Progress
from .requests import OpenRequests
from .runtime import Runtime

STOPS = {*BROADCASTS, "tool.execution_complete", "session.idle", "session.compaction_complete"}
TICK_SECONDS = 0.25
FLUSH_POLL_SECONDS = 0.02
FLUSH_SECONDS = 10.0
COMPACTION_SECONDS = 60.0


class Conversation:
    """Load a journal, give the session input with `send` or `answer`, and `run` until it stops.

    Once `run` has ended, `journal` is safe to keep: it restores to this same point on any runtime.
    One thread at a time may use a conversation, and a runtime holds one conversation per session id.
    """

    def __init__(self, runtime: Runtime, session_id: str, config: SessionConfig, journal: Journal) -> None:
        self.runtime, self.session_id, self.config, self.journal = runtime, session_id, config, journal
        self.progress = Progress()
        self._file = runtime.sessions_folder / session_id / "events.jsonl"
        self._requests = OpenRequests(runtime.protocol, runtime.connection, self._call, config, journal)
        self._inbox = runtime.subscribe(session_id)
        self._prompts = journal.prompts
        self._seen: set[str] = set()
        try:
            self._load()
        except BaseException:
            self.close()
            raise

    @property
    def waiting(self) -> dict[str, Request]:
        return self._requests.waiting()

    def send(self, prompt: str) -> None:
        self._prompts += 1
        self._call("session.send", prompt=prompt)

    def answer(self, request_id: str, answer: Answer) -> None:
        self._requests.answer(self.waiting[request_id], answer)

    def run(self, silence_seconds: float) -> Iterator[list[Event]]:
        """Yield new events, or an empty list at every tick, until the turn is at rest or has ended."""
        progress = self.progress = Progress(compacting=self.progress.compacting)
        heard_at = time.monotonic()
        while True:
            events = self._receive(self._tick())
            silent_for = time.monotonic() - heard_at
            if events:
                heard_at, silent_for = time.monotonic(), 0
            patient = silent_for < min(COMPACTION_SECONDS, silence_seconds)
            worth_a_look = any(event.type in STOPS for event in events) if events else not progress.awaits_model
            yield events
            progress.raise_if_failed()
            if worth_a_look and self._read_journal(silent_for) and self._has_stopped(wait_for_compaction=patient):
                yield self._receive(0)  # the journal may be ahead of the events read so far
                return
            if silent_for >= silence_seconds:
                raise progress.silence(silence_seconds)

    def close(self) -> None:
        """Unload the session. What it did since the last kept journal is forgotten."""
        with suppress(BridgeError):
            self._call("session.abort")
        with suppress(BridgeError):
            self._call(self.runtime.protocol.unload_method)
        self.runtime.unsubscribe(self.session_id)
        shutil.rmtree(self._file.parent, ignore_errors=True)

    def _load(self) -> None:
        if self.config.working_directory:
            self.config.working_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.journal.content:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(self.journal.content)
            self._call("session.resume", continuePendingWork=True, **self.config.wire())
        else:
            self._call("session.create", **self.config.wire())

    def _call(self, method: str, **params: Any) -> Any:
        return self.runtime.request(method, {"sessionId": self.session_id, **params})

    def _tick(self) -> float:
        """A runtime that cannot be asked to save writes its journal about 100 ms after the event."""
        awaits_flush = not self.runtime.protocol.restores_calls and (self.progress.idle or self.waiting)
        return FLUSH_POLL_SECONDS if awaits_flush else TICK_SECONDS

    def _receive(self, timeout: float) -> list[Event]:
        messages: list[Message] = []
        with suppress(Empty):
            messages.append(self._inbox.get(timeout=timeout))
            while True:
                messages.append(self._inbox.get_nowait())
        if not messages:
            self.runtime.raise_if_gone()
        events = []
        for message in messages:
            if "id" in message:
                self._requests.hear_rpc(message)
            elif (event := Event.parse(message["params"]["event"])).id not in self._seen:
                self._seen.add(event.id)
                self._requests.hear_event(event)
                self.progress.hear(event)
                events.append(event)
        return events

    def _read_journal(self, silent_for: float) -> bool:
        """Whether the journal has caught up with the events. Only one that stays behind is taken for lost."""
        if self.runtime.protocol.restores_calls:
            self._call("sessions.save")
        with suppress(FileNotFoundError):
            self.journal.catch_up(self._file.read_bytes())
        move = self.progress.last_move
        if move is None or move.id in self.journal.event_ids:
            return self.journal.prompts >= self._prompts
        if silent_for > FLUSH_SECONDS:
            raise JournalLost
        return False

    def _has_stopped(self, *, wait_for_compaction: bool) -> bool:
        """Only the journal can tell. One kept at any other moment of a turn can wedge it for good."""
        if self.journal.answer is None:
            # A summary is never applied while a call is pending, so there is none to wait for here.
            return self.journal.waits_only_for(self.waiting.values())
        return self.progress.idle and not (self.progress.compacting and wait_for_compaction)
