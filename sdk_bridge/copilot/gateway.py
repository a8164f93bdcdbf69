"""Answering one session's model requests from its agent's provider.

The runtime always speaks chat completions, to a model that it does not know, and has no key. So it gives every
agent the same built-in tools, and never retries, truncates or compacts. All of that is decided on this side.
"""

import uuid
from collections.abc import Generator
from dataclasses import replace
from itertools import takewhile

from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.files import LoadFiles, OnRefused, all_files, with_files
from sdk_bridge.providers.history import Reply, Request, Results, Usage
from sdk_bridge.providers.notes import Notes
from sdk_bridge.providers.step import Compaction, ModelStep

from .events import Event
from .framing import Message
from .inference import PendingRequest, parse_request
from .journal import Journal
from .replay import Replay
from .rpc import Connection


class Gateway:
    def __init__(
        self,
        connection: Connection,
        endpoint: Endpoint,
        journal: Journal,
        notes: Notes,
        load_files: LoadFiles,
        on_refused: OnRefused,
    ) -> None:
        self._connection, self._endpoint, self._notes, self._load_files = connection, endpoint, notes, load_files
        self._on_refused = on_refused
        self.replay = Replay(endpoint, journal, notes)
        self.pending: PendingRequest | None = None
        self._events: list[Event] = []
        self._step: Generator[str, None, Reply | Compaction] | None = None

    @property
    def follows_results(self) -> bool:
        """The pending request has new results in it, so the journal must be up to date before `work`."""
        newest = takewhile(
            lambda entry: not isinstance(entry, Reply), reversed(self.pending.request.history if self.pending else [])
        )
        return any(isinstance(entry, Results) for entry in newest)

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def accept(self, params: Message) -> None:
        self.drop()
        self.pending = PendingRequest(self._connection, params["requestId"], parse_request(params["body"]))

    def work(self, silence_seconds: float) -> Compaction | None:
        """Work on the pending request until more of the reply has come, or for one tick."""
        assert self.pending
        if not self._step:
            step = ModelStep(self._endpoint, self._notes, silence_seconds, self._note_usage)
            request = self.replay.request(self.pending.request)
            self._step = self._run(step, replace(request, history=with_files(request.history, self._load_files)))
        try:
            self.pending.write(next(self._step))
        except StopIteration as end:
            pending, self.pending, self._step = self.pending, None, None
            if isinstance(end.value, Compaction):
                return end.value
            pending.finish(end.value)
        return None

    def drop(self) -> None:
        """Closes the request to the provider, if one is under way."""
        if self._step:
            self._step.close()
        self.pending = self._step = None

    def _run(self, step: ModelStep, request: Request) -> Generator[str, None, Reply | Compaction]:
        """Run the step, and then report the files that its provider did not take."""
        ending = yield from step.run(request)
        sent = {file.id for file in step.files_sent}
        refused = [file.id for file in all_files(request.history) if file.id and file.id not in sent]
        if refused and isinstance(ending, Reply):
            self._on_refused(refused)
        return ending

    def _note_usage(self, usage: Usage, ending: str) -> None:
        data = {
            "model": self._endpoint.model,
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "cacheReadTokens": usage.cached,
            "cacheWriteTokens": usage.cache_written,
            "finishReason": ending or "broken_off",
        }
        self._events.append(Event(str(uuid.uuid4()), "assistant.usage", data, ephemeral=True))
