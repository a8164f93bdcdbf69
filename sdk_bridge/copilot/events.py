"""The runtime's events and requests, and the answers to them, as typed values."""

from dataclasses import dataclass, field
from typing import Any, Self

from sdk_bridge.providers.history import File

from .framing import Message

NO_REASON = "Denied."
DELTA, MESSAGE, REASONING = "assistant.message_delta", "assistant.message", "assistant.reasoning"
COMMENTARY = "commentary"  # the `phase` of a message that is no part of an answer
# Layover's own events. Each has a `text` that says how the model's requests were changed, and why.
REQUEST_CHANGED, TOOLS_CHANGED = "layover.request_changed", "layover.tools_changed"
# Maps each field of `RequestUsage` to its key in a usage event. The runtime's own events have the first four.
USAGE_KEYS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cached": "cacheReadTokens",
    "cache_written": "cacheWriteTokens",
    "cache_written_long": "longCacheWriteTokens",
    "web_searches": "webSearches",
    "service_tier": "serviceTier",
    "speed": "speed",
    "region": "region",
    "dollars": "dollarsCharged",
}


@dataclass(frozen=True)
class Event:
    id: str
    type: str
    data: Message
    ephemeral: bool = False

    @classmethod
    def parse(cls, wire: Message) -> Self:
        data = wire.get("data")
        return cls(
            id=str(wire.get("id")),
            type=str(wire.get("type")),
            data=data if isinstance(data, dict) else {},
            ephemeral=bool(wire.get("ephemeral")),
        )

    @property
    def called_tools(self) -> list[str]:
        """The names of the tools that this event calls. Empty unless the event is a model's reply."""
        calls = self.data.get("toolRequests") if self.type == MESSAGE else None
        return [call["name"] for call in calls or []]


@dataclass(frozen=True)
class ToolUse:
    """One tool call of a model step."""

    tool_call_id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ToolRequest:
    """The runtime's request to run one of the client's tools, which the model has called."""

    id: str
    tool_call_id: str
    name: str
    arguments: Any

    @classmethod
    def parse(cls, request_id: str, data: Message) -> Self:
        arguments = data.get("arguments")
        return cls(request_id, data["toolCallId"], data["toolName"], {} if arguments is None else arguments)


@dataclass(frozen=True)
class PermissionRequest:
    """The runtime's request for permission to run a built-in tool. `kind` is shell, read, write or url."""

    id: str
    tool_call_id: str
    kind: str
    details: Message = field(default_factory=dict, compare=False)  # the whole request

    @classmethod
    def parse(cls, request_id: str, data: Message) -> Self:
        request = data["permissionRequest"]
        return cls(request_id, request.get("toolCallId", ""), request.get("kind", ""), request)


Request = ToolRequest | PermissionRequest

BROADCASTS: dict[str, type[Request]] = {
    "external_tool.requested": ToolRequest,
    "permission.requested": PermissionRequest,
}


def broadcast_request(event: Event) -> Request | None:
    kind = BROADCASTS.get(event.type)
    return kind.parse(event.data["requestId"], event.data) if kind else None


@dataclass(frozen=True)
class ToolResult:
    text: str
    ok: bool = True
    files: tuple[File, ...] = ()

    def wire(self) -> Message:
        # The model reads only this text. Without a `resultType`, old runtimes record a failure.
        wire: Message = {"textResultForLlm": self.text, "resultType": "success" if self.ok else "failure"}
        binary = [
            {"type": "image" if file.is_picture else "resource", "data": file.base64, "mimeType": file.media_type}
            for file in self.files
        ]
        return wire | ({"binaryResultsForLlm": binary} if binary else {})


@dataclass(frozen=True)
class Decision:
    approved: bool
    reason: str = ""


Answer = ToolResult | Decision
