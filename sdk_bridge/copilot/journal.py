"""The runtime's journal (`events.jsonl`), and the state of the turn that is derived from it. No I/O."""

import json
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sdk_bridge.jsontext import well_formed
from sdk_bridge.providers.history import Entry, Prompt, Reply, Results

from . import shells
from .errors import JournalLost
from .events import Event, Request, ToolRequest, ToolResult, ToolUse, broadcast_request
from .framing import Message
from .inference import without_blank

INTERRUPTED = ToolResult("The call was interrupted.", ok=False)


@dataclass(frozen=True)
class ToolStep:
    """A model step that made calls."""

    id: str  # the id of its `assistant.message` event
    uses: list[ToolUse]
    model: str
    thinking: list[Message]  # Anthropic's blocks, if the runtime made the request itself
    errors: dict[str, str] = field(default_factory=dict)  # by call id


class Journal:
    def __init__(self, content: bytes = b"") -> None:
        self.content = b""
        self.event_ids: set[str] = set()
        self.prompts = 0
        self.answer: str | None = None  # set while the last model step is a final answer
        self.unfinished: list[ToolUse] = []  # the last model step's calls that have no result yet
        self.requests: dict[str, Request] = {}  # the open requests, which only recent runtimes record
        self.background: frozenset[str] = frozenset()  # ids of the shells since the last prompt that have not ended
        self.shells_started = 0  # how many background shells the session has ever started
        self.summary = ""  # of the latest compaction
        self.tool_steps: list[ToolStep] = []
        self._last_id: str | None = None
        self.extend(content)

    def extend(self, lines: bytes) -> None:
        """Append these events, which must be whole lines of JSON."""
        for line in lines.split(b"\n")[:-1]:
            self._apply(Event.parse(json.loads(line)))
        self.content += lines

    def uses(self, tool_call_id: str) -> list[ToolUse]:
        return [use for use in self.unfinished if use.tool_call_id == tool_call_id]

    def waits_only_for(self, requests: Collection[Request]) -> bool:
        """Whether the last model step has unfinished calls, and each of them is blocked on one of these requests."""
        unfinished = Counter(use.tool_call_id for use in self.unfinished)
        return bool(unfinished) and unfinished <= Counter(request.tool_call_id for request in requests)

    def close(self, results: Mapping[str, ToolResult]) -> None:
        """End every unfinished call in the journal, with its result from `results` (by call id) or as interrupted.

        Answering the calls through a runtime would make the model continue. This does not, and it works on runtimes
        that cannot restore a call.
        """
        self.close_only({use.tool_call_id: INTERRUPTED for use in self.unfinished} | dict(results))
        for request in list(self.requests.values()):
            self._close_request(request)

    def close_only(self, results: Mapping[str, ToolResult]) -> None:
        """End only the calls in `results` in the journal. The others stay open."""
        for request in [each for each in self.requests.values() if each.tool_call_id in results]:
            self._close_request(request)
        for use in [each for each in self.unfinished if each.tool_call_id in results]:
            result = results[use.tool_call_id]
            body = {"result": {"content": result.text}} if result.ok else {"error": {"message": result.text}}
            self._append("tool.execution_complete", {"toolCallId": use.tool_call_id, "success": result.ok, **body})

    def compact(self, summary: str, kept: list[Entry]) -> Event:
        """Replace the conversation with a summary.

        The runtime then drops every message, so `kept` is appended again.
        """
        compaction = self._append("session.compaction_complete", {"success": True, "summaryContent": summary})
        for entry in kept:
            match entry:
                case Prompt():
                    self._append("user.message", {"content": entry.text, "transformedContent": entry.text})
                case Reply():
                    uses = [
                        {"toolCallId": call.id, "name": call.name, "arguments": json.loads(call.arguments)}
                        for call in entry.calls
                    ]
                    data: Message = {"messageId": str(uuid.uuid4()), "content": entry.text, "toolRequests": uses}
                    self._append("assistant.message", data)
                case Results():
                    for result in entry.results:
                        data = {"toolCallId": result.call_id, "success": True, "result": {"content": result.text}}
                        self._append("tool.execution_complete", data)
        return compaction

    def _close_request(self, request: Request) -> None:
        if isinstance(request, ToolRequest):
            self._append("external_tool.completed", {"requestId": request.id})
        else:
            self._append("permission.completed", {"requestId": request.id, "result": {"kind": "cancelled"}})

    def _append(self, kind: str, data: Message) -> Event:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        event = {
            "type": kind,
            "data": data,
            "id": str(uuid.uuid4()),
            "timestamp": now,
            "parentId": self._last_id,
        }
        self.extend(well_formed(json.dumps(event, ensure_ascii=False)).encode() + b"\n")
        return Event.parse(event)

    def _apply(self, event: Event) -> None:
        if not self.event_ids and event.type != "session.start":
            raise JournalLost
        self.event_ids.add(event.id)
        self._last_id = event.id
        match event.type:
            case "user.message":
                self.prompts += 1
                self.answer, self.unfinished, self.requests = None, [], {}
                self.background = frozenset()
            case "system.notification":
                self.background = shells.after_notification(self.background, event)
            case "assistant.turn_start":
                self.answer = None
            case "assistant.message":
                step = _tool_step(event.id, event.data)
                self.tool_steps += [step] if step.uses else []
                self.unfinished += step.uses
                text = without_blank(event.data.get("content") or "")
                self.answer = None if self.unfinished else text or self.answer or ""
            case "session.compaction_complete" if event.data.get("success"):
                self.summary = event.data.get("summaryContent") or ""
            case "tool.execution_complete":
                if uses := self.uses(call_id := event.data["toolCallId"]):
                    self.unfinished.remove(uses[0])
                    self.tool_steps[-1].errors[call_id] = (event.data.get("error") or {}).get("message", "")
                    if uses[0].name in shells.TOOLS:
                        before, self.background = self.background, shells.after_result(self.background, event)
                        self.shells_started += len(self.background - before)
            case "external_tool.completed" | "permission.completed":
                self.requests.pop(event.data["requestId"], None)
            case _:
                if request := broadcast_request(event):
                    self.requests[request.id] = request


def _tool_step(event_id: str, message: Message) -> ToolStep:
    uses = [
        ToolUse(use["toolCallId"], use["name"], use.get("arguments", {})) for use in message.get("toolRequests") or []
    ]
    reasoning = message.get("reasoningBlocks") or {}
    blocks = reasoning.get("orderedBlocks") or reasoning.get("blocks") or []
    thinking = [block for block in blocks if block.get("type") in ("thinking", "redacted_thinking")]
    return ToolStep(event_id, uses, message.get("model", ""), thinking)
