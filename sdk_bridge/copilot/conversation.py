"""One session while it is loaded in a runtime."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from queue import Empty
from typing import Any

from sdk_bridge.providers.errors import ProviderError
from sdk_bridge.providers.files import LoadFiles, OnRefused, files_in, no_files
from sdk_bridge.providers.notes import Notes

from . import shells
from .builtin_tools import Builtins
from .config import SessionConfig
from .errors import BridgeError, JournalLost, TurnError
from .events import BROADCASTS, DELTA, Answer, Decision, Event, PermissionRequest, Request, ToolResult
from .framing import Message
from .gateway import Gateway
from .inference import MODEL_REQUEST
from .journal import Journal
from .journal_file import JournalFile
from .progress import TurnProgress
from .requests import OpenRequests
from .runtime import Runtime
from .runtime_replies import RuntimeReplies

STOPS = {*BROADCASTS, "tool.execution_complete", "session.idle", "session.compaction_complete"}
TICK_SECONDS = 0.25
FLUSH_POLL_SECONDS = 0.02
FLUSH_SECONDS = 10.0
COMPACTION_SECONDS = 60.0


class Conversation:
    """A session that is loaded in a runtime. Give it input with `send` or `answer`, and `run` it until it stops.

    Once `run` has ended, `journal` and `notes` are safe to store as a checkpoint: they restore to this same point on
    any runtime. If `before_model` is set, it stopped just before a model request, so store them and call `go_on`. If
    `compacted` is set too, call `go_on` on a new conversation that is loaded from them.

    One thread at a time may use a conversation, and a runtime holds one conversation per session id.
    """

    def __init__(
        self,
        runtime: Runtime,
        session_id: str,
        config: SessionConfig,
        journal: Journal,
        notes: Notes | None = None,
        load_files: LoadFiles = no_files,
        on_refused: OnRefused = no_files,
    ) -> None:
        self.runtime, self.session_id, self.config, self.journal = runtime, session_id, config, journal
        self.notes = notes or Notes()
        self.progress = TurnProgress()
        self.before_model = self.compacted = False
        self._ran_builtin = False  # a built-in tool has been approved since the last stop
        self._lost_shells = journal.background  # background commands from before this restore
        self._shells_before = journal.shells_started
        self.left_background = False  # it stopped with a command in the background, so it must not stay loaded
        self._approved: set[str] = set()  # ids of built-in tools' calls, since the last model request
        self._gateway: Gateway | None = None
        self._replies = RuntimeReplies()  # used where there is no gateway
        if runtime.has_gateway and config.provider:
            self._gateway = Gateway(runtime.connection, config, journal, self.notes, load_files, on_refused)
        # The gateway adds files to each request. Without it they go to the runtime, if that is recent enough.
        self._files_for_runtime = load_files if runtime.protocol.restores_calls and not self._gateway else no_files
        self._file = JournalFile(runtime.sessions_folder / session_id / "events.jsonl", journal, config.redact)
        self._requests = OpenRequests(runtime.protocol, runtime.connection, self._call, config, journal)
        self.builtins = Builtins(runtime, session_id, config, journal, self._requests.answer)
        self._inbox = runtime.subscribe(session_id, self.builtins.before_use)
        self._prompts = journal.prompts
        self._seen: set[str] = set()
        try:
            with runtime.loading:
                self._load()
        except BaseException:
            self.close()
            raise

    @property
    def waiting(self) -> dict[str, Request]:
        queued = self.builtins.queued
        return {key: request for key, request in self._requests.waiting().items() if key not in queued}

    @property
    def final_text(self) -> str | None:
        """The model's final answer, or None if its last step was not a final answer."""
        text = self.journal.answer
        if text is None or self._gateway:
            return text
        return self._replies.answer(text, is_typed=self.config.answer_schema is not None)

    @property
    def is_running_builtin(self) -> bool:
        """True from when a built-in tool starts until its result is in a journal that is safe to checkpoint."""
        return self._ran_builtin or self.has_background

    @property
    def has_background(self) -> bool:
        """Whether a command that this copy of the session started is still in the background."""
        return bool(self.journal.background - self._lost_shells)

    @property
    def has_had_background(self) -> bool:
        """Whether this copy of the session has ever had a command in the background."""
        return self.journal.shells_started > self._shells_before

    @property
    def lost_commands_notice(self) -> str | None:
        """A prompt that tells the model which background commands were lost in a restore, or None.

        There is one only after the model has ended its reply, when it may be waiting for those commands.
        """
        lost = self._lost_shells & self.journal.background
        return shells.lost_commands_notice(lost) if lost and self.journal.answer is not None else None

    def send(self, prompt: str) -> None:
        self._prompts += 1
        self._lost_shells = frozenset()
        blobs = [
            {"type": "blob", "data": file.base64, "mimeType": file.media_type, "displayName": file.name}
            for file in files_in(prompt, self._files_for_runtime)
        ]
        self._call("session.send", prompt=prompt, **({"attachments": blobs} if blobs else {}))

    def answer(self, request_id: str, answer: Answer) -> None:
        request = self.waiting[request_id]
        if isinstance(answer, Decision) and answer.approved:
            assert isinstance(request, PermissionRequest)
            self._ran_builtin = True
            self._approved.add(request.tool_call_id)
            return self.builtins.approve(request)
        if isinstance(answer, ToolResult):
            answer = replace(answer, files=tuple(files_in(answer.text, self._files_for_runtime)))
            if self._gateway:
                self._gateway.replay.note_given(request.tool_call_id, answer.text)
        return self._requests.answer(request, answer)

    def go_on(self) -> None:
        """Continue the turn from a journal that was checkpointed just before a model request."""
        if not self._gateway:
            self.send("Go on.")  # only a prompt resumes the turn on every CLI version
        elif not self.before_model:
            self._call("session.sendMessages", messages=[])

    def run(self, silence_seconds: float) -> Iterator[list[Event]]:
        """Yield new events, or an empty list at every tick, until the turn is at rest or has ended."""
        progress = self.progress = TurnProgress(steps=int(self.before_model), compacting=self.progress.compacting)
        self.before_model = False
        heard_at = time.monotonic()
        while True:
            if self._gateway and self._gateway.pending:
                yield from self._answer_model_request(self._gateway, silence_seconds)
                if self.before_model:
                    progress.steps -= 1  # the step is yet to be taken
                    return
                heard_at = time.monotonic()
            events = self._receive(self._tick())
            silent_for = time.monotonic() - heard_at
            if events:
                heard_at, silent_for = time.monotonic(), 0
            patient = silent_for < min(COMPACTION_SECONDS, silence_seconds)
            should_read_journal = any(event.type in STOPS for event in events) if events else not progress.awaits_model
            yield events
            progress.raise_if_failed()
            if self._gateway and self._gateway.pending:
                continue
            self.left_background = progress.has_awaited_background(silence_seconds)
            should_read_journal = should_read_journal or self.left_background
            if should_read_journal and self._read_journal(silent_for):
                self.builtins.go_on(self.waiting.values())
                if self._has_stopped(wait_for_compaction=patient):
                    self._ran_builtin = False
                    self.builtins.release_folder()
                    yield self._receive(0)  # the journal may be ahead of the events read so far
                    self._replies.raise_unless_finished()
                    return
            if silent_for >= silence_seconds and (self.left_background or not progress.answered_at):
                raise progress.silence(silence_seconds, in_builtin=self._ran_builtin)

    def break_off(self) -> list[Event]:
        """Abort any request to the provider, and return the events with usage that `run` has not yielded."""
        if not self._gateway:
            return []
        self._gateway.drop()
        return self._gateway.events.take()

    def close(self) -> None:
        """Unload the session. Whatever it did since the last checkpoint is discarded."""
        self.break_off()
        with suppress(BridgeError):
            self._call("session.abort")
        with suppress(BridgeError):
            self._call(self.runtime.protocol.unload_method)
        self.runtime.unsubscribe(self.session_id)
        if self._ran_builtin or self.has_had_background:
            self.builtins.stop_commands()
        self.builtins.close()
        self._file.remove()

    def _load(self) -> None:
        if self.config.skills:
            self._raise_for_bad_skills()
        config = self.config.wire(gateway=self._gateway is not None) | self.builtins.prepare()
        if self.journal.content:
            self._file.write()
            self._call("session.resume", continuePendingWork=True, **config)
        else:
            self._call("session.create", **config)

    def _raise_for_bad_skills(self) -> None:
        """Raise `TurnError` for a skill that the runtime cannot read, since the runtime would silently skip it."""
        where = {"skillDirectories": list(map(str, self.config.skills)), "excludeHostSkills": True}
        if errors := self.runtime.request("skills.discover", where).get("errors"):
            raise TurnError(f"A skill cannot be read. {'; '.join(errors)}", transient=False, code="skills")

    def _answer_model_request(self, gateway: Gateway, silence_seconds: float) -> Iterator[list[Event]]:
        """Answer the runtime's pending model request through the gateway, and yield events meanwhile.

        After a built-in tool's run or a compaction, it sets `before_model` and stops early. The caller can then take a
        checkpoint, so that a retry does not repeat that work.
        """
        self.before_model, self._ran_builtin = self._ran_builtin, False
        self.builtins.release_folder()
        if self.before_model or gateway.follows_results:
            self._catch_up()
            assert gateway.pending
            if self._approved or self.config.redact:
                gateway.replay.keep_results(gateway.pending.request, self._approved, self.config.redact)
        self._approved.clear()
        while gateway.pending and not self.before_model:
            try:
                compaction = gateway.work(silence_seconds)
            except ProviderError:
                yield gateway.events.take()
                raise
            events = gateway.events.take()
            for delta in (event for event in events if event.type == DELTA):
                self.progress.receive(delta)
            if compaction:
                self._catch_up()
                events.append(self.journal.compact(compaction.summary, compaction.kept))
                self.before_model = self.compacted = True
            if gateway.pending:
                events += self._receive(0)
            yield events
            self.progress.raise_if_failed()

    def _catch_up(self) -> None:
        """Have the runtime save its journal, and read the new events from it.

        Call this while the runtime waits for the model. The saved journal then holds every event.
        """
        self._call("sessions.save")
        try:
            self._file.catch_up()
        except FileNotFoundError:
            raise JournalLost from None

    def _call(self, method: str, **params: Any) -> Any:
        return self.runtime.request(method, {"sessionId": self.session_id, **params})

    def _tick(self) -> float:
        """Return how long to wait for events, which is shorter while a flush of the journal is expected.

        A runtime that cannot be asked to save writes its journal about 100 ms after the event.
        """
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
                self._requests.receive_rpc(message)
            elif message["method"] == MODEL_REQUEST and self._gateway:
                self._gateway.accept(message["params"])
            elif self._is_wanted(event := Event.parse(message["params"]["event"])):
                if event.type == "tool.execution_complete" and event.data.get("toolCallId") in self._approved:
                    self.builtins.raise_if_state_lost(event.data)
                self._seen.add(event.id)
                self._requests.receive_event(event)
                self.progress.receive(event)
                if self._gateway:
                    self._gateway.replay.keep_if_masked(event)
                    event = self._gateway.with_draft_id(event)
                else:
                    self._replies.receive(event)
                events.append(event)
        return events

    def _is_wanted(self, event: Event) -> bool:
        """Whether an event is new, and is neither about our own hooks nor a duplicate of one that the gateway made."""
        is_ours = event.type.startswith("hook.") or (self._gateway and event.type in ("assistant.usage", DELTA))
        return event.id not in self._seen and not is_ours

    def _read_journal(self, silent_for: float) -> bool:
        """Read the journal's file, and return whether it has caught up with the live events.

        Raises `JournalLost` only if it is still behind after `FLUSH_SECONDS` of silence.
        """
        if self.runtime.protocol.restores_calls:
            self._call("sessions.save")
        with suppress(FileNotFoundError):
            self._file.catch_up()
        last = self.progress.last_progress
        if last is None or last.id in self.journal.event_ids:
            return self.journal.prompts >= self._prompts
        if silent_for > FLUSH_SECONDS:
            raise JournalLost
        return False

    def _has_stopped(self, *, wait_for_compaction: bool) -> bool:
        """Whether the turn has ended or is at rest, which only the journal can show.

        A checkpoint at any other moment could leave the turn stuck for good.
        """
        if self.journal.answer is None:
            # A summary is never applied while a call is pending, so there is none to wait for here.
            return self.journal.waits_only_for(self.waiting.values())
        is_idle = self.progress.idle or self.left_background
        return is_idle and not (self.progress.compacting and wait_for_compaction)
