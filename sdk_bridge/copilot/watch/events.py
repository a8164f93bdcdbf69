"""Parsing a watched session's events, and interpreting those about prompts and calls. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sdk_bridge.copilot.events import BROADCASTS, DELTA, PermissionRequest, ToolRequest, ToolUse
from sdk_bridge.copilot.framing import Message

USAGE, IDLE = "assistant.usage", "session.idle"
MAY_COME_LATE = {USAGE, "system.message"}  # a log or a journal may lack these, so they can be read after later events
# The ephemeral events to keep. Older CLIs write none of these to the journal.
# The other ephemeral events are snapshots, and deltas, which are passed on and never stored.
KEPT_EPHEMERAL = {USAGE, IDLE, "session.truncation", "permission.completed", "external_tool.completed", *BROADCASTS}
PLAIN_NAMES = {"fullCommandText": "command", "fileName": "path"}
# The fields of a request for permission that only repeat or analyse what its others say.
NOISE = {"kind", "toolCallId", "canOfferSessionApproval", "newFileContents", "fileEdits", "hasWriteFileRedirection"}
NOISE |= {"commands", "commandSegments", "commandIdentifiers", "possiblePaths", "possibleUrls", "resolvedPaths"}


@dataclass(frozen=True)
class WatchedEvent:
    id: str
    type: str
    data: Message
    at: datetime  # on the server's clock
    parent_id: str
    agent_id: str  # a sub-agent's id, or empty for the session's own agent
    is_durable: bool  # it is both in a loaded session's log and in the journal, so reading can go on from it
    follows_gap: bool = False  # the journal lacks its parent

    def text(self, key: str) -> str:
        return _text(self.data, key)


@dataclass(frozen=True)
class Prompted:
    """A message that has reached the model in the user's role. Only a person's has a `text` and a `message_id` here."""

    text: str
    message_id: str
    joins_turn: bool  # it was added to the work that is under way


@dataclass(frozen=True)
class ToolEnded:
    tool_call_id: str
    ok: bool
    output: Any


@dataclass(frozen=True)
class PermissionEnded:
    request_id: str
    approved: bool | None  # None if it was withdrawn
    reason: str


Meaning = Prompted | ToolUse | ToolRequest | ToolEnded | PermissionRequest | PermissionEnded | None


def parse_events(wires: Iterable[Message]) -> list[WatchedEvent]:
    return [_parse(wire) for wire in wires if not wire.get("ephemeral") or wire["type"] in (*KEPT_EPHEMERAL, DELTA)]


def meaning_of(event: WatchedEvent) -> Meaning:
    """Interpret an event about a prompt, a tool call or a permission. Return None for any other event.

    A field that is missing, or has the wrong type, counts as empty.
    """
    call_id, request_id, result = event.text("toolCallId"), event.text("requestId"), _part(event.data, "result")
    match event.type:
        case "user.message" if not event.agent_id:
            return _prompted(event)
        case "tool.execution_start":
            return ToolUse(call_id, event.text("toolName"), event.data.get("arguments", {}))
        case "external_tool.requested":
            return tool_request(event.data)
        case "tool.execution_complete" if event.data.get("success"):
            return ToolEnded(call_id, True, result.get("content"))
        case "tool.execution_complete":
            return ToolEnded(call_id, False, _part(event.data, "error").get("message") or result.get("content"))
        case "permission.requested":
            return permission_request(request_id, _part(event.data, "permissionRequest"))
        case "permission.completed":
            kind = _text(result, "kind")
            approved = None if kind == "cancelled" else kind.startswith("approved")
            return PermissionEnded(request_id, approved, _text(result, "feedback") or _text(result, "message"))
    return None


def injected_by(data: Message) -> str:
    """Return what wrote a `user.message`, such as autopilot, system or schedule-3. It is empty for a person's."""
    source = "autopilot" if data.get("isAutopilotContinuation") else _text(data, "source")
    return "" if source == "user" else source


def tool_request(data: Message) -> ToolRequest:
    ids = _text(data, "requestId"), _text(data, "toolCallId")
    return ToolRequest(*ids, _text(data, "toolName"), data.get("arguments") or {})


def permission_request(request_id: str, request: Message) -> PermissionRequest:
    return PermissionRequest(request_id, _text(request, "toolCallId"), _text(request, "kind"), request)


def what_is_asked(request: PermissionRequest) -> Any:
    """Return the arguments that a permission request asks to use.

    They come from the request, and not from the model's call, which a client program's hook may have changed.
    """
    if "args" in request.details:
        return request.details["args"]
    return {PLAIN_NAMES.get(key, key): value for key, value in request.details.items() if value and key not in NOISE}


def moment(text: object) -> datetime:
    """Parse a timestamp as a time in UTC. Return the current time if it is invalid or implausible."""
    try:
        at = datetime.fromisoformat(str(text)).astimezone(UTC)
    except (ValueError, OverflowError):
        return datetime.now(UTC)
    return at if 1970 <= at.year < 9000 else datetime.now(UTC)


def _prompted(event: WatchedEvent) -> Prompted:
    source, delivery = injected_by(event.data), event.text("delivery")
    if not source:
        return Prompted(event.text("content"), event.text("messageId"), delivery == "steering")
    # A message from autopilot or a skill starts no turn. It is marked as delivered while idle too, though the client
    # program's prompt has not been answered yet.
    starts_work = delivery in ("idle", "queued") and not source.startswith(("autopilot", "skill"))
    return Prompted("", "", joins_turn=not starts_work)


def _parse(wire: Message) -> WatchedEvent:
    event_id, kind, data = str(wire["id"]), str(wire["type"]), _part(wire, "data")
    if kind == "session.usage_record":  # the journal's form of the same thing
        kind, data = USAGE, _part(data, "usage")
    if kind == USAGE and (accounting := _part(data, "accounting")):
        event_id = f"usage:{accounting.get('sequence')}:{accounting.get('usageId')}"
    agent_id = _text(wire, "agentId") or _text(data, "parentToolCallId")
    is_durable = not wire.get("ephemeral") and kind not in MAY_COME_LATE
    return WatchedEvent(
        event_id, kind, data, moment(wire.get("timestamp")), _text(wire, "parentId"), agent_id, is_durable
    )


def _text(message: Message, key: str) -> str:
    return value if isinstance(value := message.get(key), str) else ""


def _part(message: Message, key: str) -> Message:
    return value if isinstance(value := message.get(key), dict) else {}
