"""Answering one session's model requests from its agent's provider.

The runtime always speaks chat completions, to a model that it does not know, and has no key. So it gives every
agent the same built-in tools, and never retries, truncates or compacts. All of that is decided on this side.
"""

from collections.abc import Generator
from dataclasses import replace
from itertools import takewhile

from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.files import LoadFiles, OnRefused, all_files, with_files
from sdk_bridge.providers.history import Delta, Reply, Request, Results
from sdk_bridge.providers.notes import Notes
from sdk_bridge.providers.step import Compaction, ModelStep

from .config import SessionConfig
from .events import MESSAGE, Event
from .framing import Message
from .inference import PendingRequest, parse_request
from .journal import Journal
from .replay import Replay
from .rpc import RpcConnection
from .step_events import StepEvents


class Gateway:
    def __init__(
        self,
        connection: RpcConnection,
        config: SessionConfig,
        journal: Journal,
        notes: Notes,
        load_files: LoadFiles,
        on_refused: OnRefused,
    ) -> None:
        assert config.provider
        self._connection, self._config, self._notes = connection, config, notes
        self._load_files, self._on_refused = load_files, on_refused
        self._endpoint = Endpoint(config.provider, config.model)
        self.replay = Replay(self._endpoint, journal, notes)
        self.pending: PendingRequest | None = None
        self.events = StepEvents(config.model)
        self._step: Generator[Delta, None, Reply | Compaction] | None = None

    @property
    def follows_results(self) -> bool:
        """Whether the pending request has new tool results. If so, the journal must be up to date before `work`."""
        newest = takewhile(
            lambda entry: not isinstance(entry, Reply), reversed(self.pending.request.history if self.pending else [])
        )
        return any(isinstance(entry, Results) for entry in newest)

    def with_draft_id(self, event: Event) -> Event:
        """Give the runtime's event for a finished reply the message id under which its draft was streamed."""
        if event.type != MESSAGE or not self.events.reply_id:
            return event
        message_id, self.events.reply_id = self.events.reply_id, ""
        return replace(event, data={**event.data, "messageId": message_id})

    def accept(self, params: Message) -> None:
        self.drop()
        self.pending = PendingRequest(self._connection, params["requestId"], parse_request(params["body"]))

    def work(self, silence_seconds: float) -> Compaction | None:
        """Work on the pending request until more of the reply has arrived, or for one tick.

        Returns a `Compaction` if the step ended with a summary in place of a reply.
        """
        assert self.pending
        if not self._step:
            step = ModelStep(self._endpoint, self._notes, silence_seconds, self.events.add_usage)
            request = self.replay.request(self.pending.request)
            history = with_files(request.history, self._load_files)
            self._step = self._run(step, replace(request, history=history, answer_schema=self._config.answer_schema))
        try:
            self.events.add_delta(next(self._step))
            self.pending.keep_alive()
        except StopIteration as end:
            pending, self.pending, self._step = self.pending, None, None
            if isinstance(end.value, Compaction):
                return end.value
            pending.finish(end.value)
        return None

    def drop(self) -> None:
        """Drop the pending request, and abort the request to the provider if one is in flight."""
        if self._step:
            self._step.close()
        self.pending = self._step = None

    def _run(self, step: ModelStep, request: Request) -> Generator[Delta, None, Reply | Compaction]:
        """Run the model step, and then report what the runtime never sees: changes, commentary and refused files."""
        ending = yield from step.run(request)
        self.events.add_changes(step.changes)
        if isinstance(ending, Reply):
            self.events.add_reply(ending.text, step.builder.commentary, step.builder.thoughts)
            sent = {file.id for file in all_files(step.sent.history)}
            if refused := [file.id for file in all_files(request.history) if file.id and file.id not in sent]:
                self._on_refused(refused)
        return ending
