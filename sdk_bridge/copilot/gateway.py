"""Answering one session's model requests from its agent's provider.

The runtime always speaks chat completions, to a model that it does not know, and has no key. So it gives every
agent the same built-in tools, and never retries, truncates or compacts. All of that is decided on this side.
"""

import uuid
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from itertools import takewhile

from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import Entry, Prompt, Reply, Request, Response, Results
from sdk_bridge.providers.notes import Notes
from sdk_bridge.providers.step import Compaction, ModelStep
from sdk_bridge.providers.window import SUMMARY_LEAD
from sdk_bridge.providers.wires.anthropic import Anthropic

from .events import Event
from .framing import Message
from .inference import HeldRequest, parse_request
from .journal import Journal
from .rpc import Connection


class Gateway:
    def __init__(self, connection: Connection, endpoint: Endpoint, journal: Journal, notes: Notes) -> None:
        self._connection, self._endpoint, self._journal, self._notes = connection, endpoint, journal, notes
        self.held: HeldRequest | None = None
        self._events: list[Event] = []
        self._step: Generator[str, None, Reply | Compaction] | None = None

    @property
    def follows_results(self) -> bool:
        """The held request has new results in it, so the journal must be up to date before `work`."""
        newest = takewhile(
            lambda entry: not isinstance(entry, Reply), reversed(self.held.request.history if self.held else [])
        )
        return any(isinstance(entry, Results) for entry in newest)

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def hold(self, params: Message) -> None:
        self.drop()
        self.held = HeldRequest(self._connection, params["requestId"], parse_request(params["body"]))

    def work(self, silence_seconds: float) -> Compaction | None:
        """Work on the held request until more of the reply has come, or for one tick."""
        assert self.held
        if not self._step:
            step = ModelStep(self._endpoint, self._notes, silence_seconds, self._note_usage)
            self._step = step.run(self._as_journalled(self.held.request))
        try:
            self.held.write(next(self._step))
        except StopIteration as end:
            held, self.held, self._step = self.held, None, None
            if isinstance(end.value, Compaction):
                return end.value
            held.finish(end.value)
        return None

    def drop(self) -> None:
        """Closes the request to the provider, if one is under way."""
        if self._step:
            self._step.close()
        self.held = self._step = None

    def _as_journalled(self, request: Request) -> Request:
        """Where a loaded runtime and a restored one differ, the journal decides."""
        seen: Counter[str] = Counter()
        history = [self._entry(entry, seen) for entry in reversed(request.history)][::-1]
        summary, first = self._journal.summary, history[0]
        if summary.startswith(SUMMARY_LEAD) and isinstance(first, Prompt):
            history[0] = Prompt(summary)  # the runtime adds every prompt that the session ever had
        return replace(request, history=history)

    def _entry(self, entry: Entry, seen: Counter[str]) -> Entry:
        """`seen` counts the later results with each id, since some models use an id again."""
        if isinstance(entry, Results):
            results = []
            for result in reversed(entry.results):
                seen[result.call_id] += 1
                error = self._journal.error_of(result.call_id, from_end=seen[result.call_id])
                results.append(replace(result, text=error or result.text))
            return Results(tuple(reversed(results)))
        if isinstance(entry, Reply) and entry.calls and isinstance(self._endpoint.wire, Anthropic):
            return self._with_thinking(entry)
        return entry

    def _with_thinking(self, reply: Reply) -> Reply:
        """A step that the runtime itself asked Anthropic for has its thinking in the journal, and not in the notes."""
        if not (thinking := self._journal.thinking.get((self._endpoint.model, reply.calls[0].id))):
            return reply
        [message] = self._endpoint.wire.plain_reply(reply)
        return replace(reply, items=[{**message, "content": [*thinking, *message["content"]]}])

    def _note_usage(self, response: Response) -> None:
        data = {
            "model": self._endpoint.model,
            "inputTokens": response.usage.input,
            "outputTokens": response.usage.output,
            "cacheReadTokens": response.usage.cached,
            "finishReason": response.ending.value,
        }
        self._events.append(Event(str(uuid.uuid4()), "assistant.usage", data, ephemeral=True))
