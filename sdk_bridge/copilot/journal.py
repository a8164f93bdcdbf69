"""The runtime's journal (`events.jsonl`), and where it says that a turn stands. No I/O."""

import json
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sdk_bridge.jsontext import well_formed

from .errors import JournalLost
from .events import Event, Request, ToolRequest, ToolResult, broadcast_request
from .framing import Message

INTERRUPTED = ToolResult("The call was interrupted.", ok=False)


@dataclass(frozen=True)
class ToolUse:
    """One tool call of a model step."""

    tool_call_id: str
    name: str
    arguments: Any


class Journal:
    def __init__(self, content: bytes = b"") -> None:
        self.content = b""
        self.event_ids: set[str] = set()
        self.prompts = 0
        self.answer: str | None = None  # set while the last model step is a final answer
        self.unfinished: list[ToolUse] = []  # the last model step's calls that have no result yet
        self.requests: dict[str, Request] = {}  # open ones; only recent runtimes write them down
        self._last_id: str | None = None
        self.catch_up(content)

    def catch_up(self, content: bytes) -> None:
        """Read on in a longer copy of the file, up to its last whole line."""
        if not content.startswith(self.content):
            raise JournalLost
        end = content.rfind(b"\n") + 1
        for line in content[len(self.content) : end].split(b"\n")[:-1]:
            self._apply(Event.parse(json.loads(line)))
        self.content = content[:end]

    def uses(self, tool_call_id: str) -> list[ToolUse]:
        return [use for use in self.unfinished if use.tool_call_id == tool_call_id]

    def waits_only_for(self, requests: Collection[Request]) -> bool:
        """Every unfinished call of the last model step is held up by one of these requests."""
        unfinished = Counter(use.tool_call_id for use in self.unfinished)
        return bool(unfinished) and unfinished <= Counter(request.tool_call_id for request in requests)

    def close(self, results: Mapping[str, ToolResult]) -> None:
        """Write an end for every unfinished call, with its result by `tool_call_id`.

        Answering the calls through a runtime would make the model go on. This does not, and it
        works on runtimes that cannot restore a call.
        """
        for request in list(self.requests.values()):
            if isinstance(request, ToolRequest):
                self._append("external_tool.completed", {"requestId": request.id})
            else:
                self._append("permission.completed", {"requestId": request.id, "result": {"kind": "cancelled"}})
        for use in list(self.unfinished):
            result = results.get(use.tool_call_id, INTERRUPTED)
            body = {"result": {"content": result.text}} if result.ok else {"error": {"message": result.text}}
            self._append("tool.execution_complete", {"toolCallId": use.tool_call_id, "success": result.ok, **body})

    def _append(self, kind: str, data: Message) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        event = {
            "type": kind,
            "data": data,
            "id": str(uuid.uuid4()),
            "timestamp": now,
            "parentId": self._last_id,
        }
        self.catch_up(self.content + well_formed(json.dumps(event, ensure_ascii=False)).encode() + b"\n")

    def _apply(self, event: Event) -> None:
        if not self.event_ids and event.type != "session.start":
            raise JournalLost
        self.event_ids.add(event.id)
        self._last_id = event.id
        match event.type:
            case "user.message":
                self.prompts += 1
                self.answer, self.unfinished, self.requests = None, [], {}
            case "assistant.turn_start":
                self.answer = None
            case "assistant.message":
                self.unfinished += [
                    ToolUse(use["toolCallId"], use["name"], use.get("arguments"))
                    for use in event.data.get("toolRequests") or []
                ]
                self.answer = None if self.unfinished else event.data.get("content") or self.answer or ""
            case "tool.execution_complete":
                if uses := self.uses(event.data["toolCallId"]):
                    self.unfinished.remove(uses[0])
            case "external_tool.completed" | "permission.completed":
                self.requests.pop(event.data["requestId"], None)
            case _:
                if request := broadcast_request(event):
                    self.requests[request.id] = request
