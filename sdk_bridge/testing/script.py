"""What a scripted model is asked, and what it can answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str | None = None  # a fresh one by default


def call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


@dataclass(frozen=True)
class Fail:
    """An HTTP error from the provider."""

    status: int
    message: str = "scripted failure"


@dataclass(frozen=True)
class Slow:
    """Another step, after a silence."""

    seconds: float
    then: "Step"


@dataclass(frozen=True)
class ModelRequest:
    """One chat-completions request, as the model received it."""

    body: dict[str, Any]
    headers: dict[str, str]
    received_at: float  # by time.monotonic()

    @property
    def messages(self) -> list[tuple[str, str]]:
        """The role and the text of every message."""
        return [(message["role"], _text(message.get("content") or "")) for message in self.body["messages"]]

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.messages)

    @property
    def results(self) -> list[str]:
        """The tool results in the conversation, oldest first."""
        return [text for role, text in self.messages if role == "tool"]

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        return {tool["function"]["name"]: tool["function"] for tool in self.body.get("tools") or []}


def _text(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


Step = str | ToolCall | list[ToolCall] | Fail | Slow | Callable[[ModelRequest], "Step"]
