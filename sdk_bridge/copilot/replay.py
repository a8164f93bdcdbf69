"""Normalising the runtime's model request, so it is the same whether the session stayed loaded or was restored.

A loaded and a restored runtime write errors and arguments differently, and both rename a call whose id was used before.
The journal is the source of truth. No I/O.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

from sdk_bridge import jsontext
from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import Call, CallResult, Prompt, Reply, Request, Results, json_object
from sdk_bridge.providers.notes import Notes
from sdk_bridge.providers.window import SUMMARY_LEAD
from sdk_bridge.providers.wires.anthropic import Anthropic

from .events import Event, ToolUse
from .journal import Journal, ToolStep
from .journal_file import Redact

MASK = "******"


class Replay:
    def __init__(self, endpoint: Endpoint, journal: Journal, notes: Notes) -> None:
        self._endpoint, self._journal, self._notes = endpoint, journal, notes
        self._given: dict[str, tuple[str, str]] = {}  # by call id: its step's id, and the result that the runtime got

    def request(self, request: Request) -> Request:
        history = list(request.history)
        for index, step, reply, texts in self._tool_steps(request):
            results = (
                CallResult(call.id, self._notes.fact(step.id, call.id) or step.errors.get(call.id) or text)
                for call, text in zip(reply.calls, texts, strict=True)
            )
            history[index : index + 2] = self._with_thinking(reply, step), Results(tuple(results))
        if self._journal.summary.startswith(SUMMARY_LEAD) and isinstance(history[0], Prompt):
            history[0] = Prompt(self._journal.summary)  # the runtime adds every prompt that the session ever had
        return replace(request, history=history)

    def keep_results(self, request: Request, approved: Collection[str], redact: Redact | None) -> None:
        """Store the newest step's results in the notes, where the model must not get the runtime's or journal's copy.

        A loaded runtime's copy is not redacted. The journal has an approved built-in tool's error in full only if the
        tool ran straight after a restore.
        """
        for _, step, reply, texts in islice(self._tool_steps(request), 1):
            for call, text in zip(reply.calls, texts, strict=True):
                safe = redact(text) if redact else text
                if safe != text or (call.id in approved and step.errors.get(call.id) not in (None, "", text)):
                    self._notes.keep_fact(step.id, call.id, safe)

    def note_given(self, call_id: str, text: str) -> None:
        self._given[call_id] = self._journal.tool_steps[-1].id, text

    def keep_if_masked(self, event: Event) -> None:
        """Store a tool's original result in the notes if the runtime has masked a part of it.

        Unless it was just restored, the runtime masks whatever looks like a credential, even "Bearer bonds".
        """
        call_id = event.data.get("toolCallId", "")
        if event.type == "tool.execution_complete" and call_id in self._given:
            step_id, given = self._given.pop(call_id)
            kept = (event.data.get("result") or {}).get("content") or (event.data.get("error") or {}).get("message", "")
            if MASK in kept and kept != given:
                self._notes.keep_fact(step_id, call_id, given)

    def _tool_steps(self, request: Request) -> Iterator[tuple[int, ToolStep, Reply, list[str]]]:
        """Yield the request's tool steps, newest first, for as long as they match the journal.

        Each is its index in the history, the journal's record, the reply with the journal's calls, and the results.
        """
        steps = reversed(self._journal.tool_steps)
        for index in reversed(range(len(request.history) - 1)):
            match request.history[index : index + 2]:
                case [Reply() as reply, Results() as results] if step := next(steps, None):
                    if len(reply.calls) != len(step.uses) or not all(map(_is_same, reply.calls, step.uses)):
                        return
                    texts = {result.call_id: result.text for result in results.results}
                    calls = tuple(Call(use.tool_call_id, use.name, jsontext.dumps(use.arguments)) for use in step.uses)
                    yield index, step, replace(reply, calls=calls), [texts.get(call.id, "") for call in reply.calls]

    def _with_thinking(self, reply: Reply, step: ToolStep) -> Reply:
        """Add the journal's Anthropic thinking blocks to a reply, if the same model wrote them.

        A step that the runtime requested itself, with no gateway, has its thinking in the journal and not in the notes.
        """
        if not (step.thinking and step.model == self._endpoint.model and isinstance(self._endpoint.wire, Anthropic)):
            return reply
        [message] = self._endpoint.wire.plain_reply(reply)
        return replace(reply, items=[{**message, "content": [*step.thinking, *message["content"]]}])


def _is_same(call: Call, use: ToolUse) -> bool:
    return call.name == use.name and (call.id == use.tool_call_id or json_object(call.arguments) == use.arguments)
