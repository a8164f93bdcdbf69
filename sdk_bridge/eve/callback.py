"""A callback's body, parsed into typed values."""

from dataclasses import dataclass
from typing import Any, Self

RESERVED_STATUSES = ("notification", "working", "input_required")
DEFAULT_ERROR = {"code": "REMOTE_AGENT_FAILED", "message": "Remote agent failed."}
USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


class InvalidCallback(ValueError):
    """The message is the one that eve's own route gives. `status` is the refused event status, if any."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int

    @classmethod
    def parse(cls, wire: Any) -> Self | None:
        """Malformed usage is dropped: it is no reason to lose a result."""
        counts: list[Any] = [wire.get(key) for key in USAGE_KEYS] if isinstance(wire, dict) else [None]
        return cls(*counts) if all(type(count) is int and 0 <= count < 2**53 for count in counts) else None

    def wire(self) -> dict[str, int]:
        return dict(zip(USAGE_KEYS, vars(self).values(), strict=True))


@dataclass(frozen=True)
class Termination:
    """The end of a remote session. If it failed, `output` is the error."""

    call_id: str
    subagent_name: str
    ok: bool
    output: Any
    usage: Usage | None = None

    def result(self) -> dict[str, Any]:
        """The projection that eve resumes a parent with."""
        return {
            "kind": "subagent-result",
            "callId": self.call_id,
            "subagentName": self.subagent_name,
            "output": self.output,
            **({} if self.ok else {"isError": True}),
            **({"usage": self.usage.wire()} if self.usage else {}),
        }


def parse_callback(body: Any) -> Termination:
    if not isinstance(body, dict | list):
        raise InvalidCallback("Expected a JSON object.")
    fields = body if isinstance(body, dict) else {}
    call_id, name = _required(fields, "callId"), _required(fields, "subagentName")
    event = fields.get("event")
    if not isinstance(event, dict):
        raise InvalidCallback("Missing callback event.")
    if (status := event.get("status")) != "termination":
        raise InvalidCallback("Unsupported callback event status.", status if isinstance(status, str) else "")
    match event.get("kind"):
        case "session.completed":
            output = "" if event.get("output") is None else event["output"]
            return Termination(call_id, name, True, output, Usage.parse(event.get("usage")))
        case "session.failed":
            return Termination(call_id, name, False, event.get("error", DEFAULT_ERROR))
    raise InvalidCallback("Unsupported callback kind.", status)


def _required(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value:
        raise InvalidCallback(f"Missing callback {key}.")
    return value
