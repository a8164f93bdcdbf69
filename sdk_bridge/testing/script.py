"""The steps that a scripted model can answer with, and the requests that it receives."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from .messages import READERS, Message, encoded_files

StopReason = Literal["length", "content_filter", "refusal", "disconnect"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str | None = None  # a fresh one by default


def call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


@dataclass(frozen=True)
class Fail:
    """A step that answers with an HTTP error."""

    status: int
    message: str = "scripted failure"
    code: str = ""  # such as "insufficient_quota"
    retry_after: float | None = None  # a 429 says 1 by default


@dataclass(frozen=True)
class Think:
    """A step that adds reasoning and a signature to the step `then`. A strict model requires both to be sent back."""

    reasoning: str
    then: "Step"


@dataclass(frozen=True)
class Comment:
    """A step that sends a commentary message before the step `then`, if any. Only the Responses wire has commentary."""

    text: str
    then: "Step" = ""


@dataclass(frozen=True)
class Stop:
    """A step that ends the step `then` early.

    With "length" or "disconnect", its last call stops before its arguments.
    """

    reason: StopReason
    then: "Step" = ""

    def __post_init__(self) -> None:
        if self.reason not in get_args(StopReason):
            raise ValueError(f"Stop takes one of {get_args(StopReason)}, not {self.reason!r}.")


@dataclass(frozen=True)
class Slow:
    """A step that waits for `seconds`, and then answers with the step `then`."""

    seconds: float
    then: "Step"


@dataclass(frozen=True)
class Typing:
    """A step that streams the text of the step `then` a word at a time, with a pause of `seconds` before each."""

    seconds: float
    then: "Step"


@dataclass(frozen=True)
class ModelRequest:
    """One request, as the model received it."""

    body: dict[str, Any]
    headers: dict[str, str]
    received_at: float  # by time.monotonic()
    path: str = "/v1/chat/completions"

    @property
    def wire(self) -> Literal["completions", "responses", "anthropic"]:
        path = self.path.partition("?")[0]
        return (
            "responses" if path.endswith("/responses") else "anthropic" if path.endswith("/messages") else "completions"
        )

    @property
    def messages(self) -> list[tuple[str, str]]:
        """The role and the text of every message, as chat completions would have them."""
        return [(message.role, message.text) for message in self.parsed]

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.messages)

    @property
    def results(self) -> list[str]:
        """The tool results in the conversation, oldest first."""
        return [text for role, text in self.messages if role == "tool"]

    @property
    def files(self) -> list[bytes]:
        """The pictures and PDFs in the conversation, oldest first."""
        return [base64.b64decode(each) for each in encoded_files(self.body.get("messages") or self.body["input"])]

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        """The name, description and parameters of each tool, by name."""
        functions = (tool.get("function", tool) for tool in self.body.get("tools") or [])
        return {each["name"]: {"parameters": each.get("input_schema"), **each} for each in functions}

    @cached_property
    def parsed(self) -> list[Message]:
        return READERS[self.wire](self.body)


Wrapper = Comment | Slow | Stop | Think | Typing
Step = str | ToolCall | Sequence[ToolCall | str] | Fail | Wrapper | Callable[[ModelRequest], "Step"]


def in_order(first: Step, *rest: Step) -> Step:
    """Return a step that gives the next of these steps each time that it is requested, and then repeats the last."""
    left = [first, *rest]
    return lambda request: left.pop(0) if len(left) > 1 else left[0]
