"""A transcript as the parts that a client is told one by one, and their forms in AG-UI. No I/O."""

import zlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from ag_ui import core as ag

from sdk_bridge import jsontext
from sdk_bridge.providers.window import cut
from sessions_app.conf import options
from sessions_app.models import HiddenToolUse, Message

FAILED = "The call did not succeed."
RAN = "The tool ran."


@dataclass(frozen=True)
class LinkedFile:
    url: str
    name: str
    media_type: str
    is_picture: bool

    def content(self) -> Any:
        kind = ag.ImagePart if self.is_picture else ag.DocumentPart
        return kind(source=ag.UrlSource(value=self.url, mime_type=self.media_type), metadata={"filename": self.name})


@dataclass(frozen=True)
class Text:
    id: str
    role: Any
    text: str
    metadata: dict[str, Any] | None = None
    files: tuple[LinkedFile, ...] = field(default=(), repr=False)  # of a prompt. Only a snapshot can carry them.

    def content(self) -> Any:
        words = [ag.TextPart(text=self.text)] if self.text else []
        return [*words, *(file.content() for file in self.files)] if self.files else self.text

    def events(self) -> list[ag.BaseEvent]:
        start = ag.TextMessageStartEvent(message_id=self.id, role=self.role, metadata=self.metadata)
        return [start, *more_text(self.id, self.text), ag.TextMessageEndEvent(message_id=self.id)]


@dataclass(frozen=True)
class ToolCall:
    id: str
    reply: str  # the id of the message that makes it
    name: str
    arguments: str

    def events(self) -> list[ag.BaseEvent]:
        return [
            ag.ToolCallStartEvent(tool_call_id=self.id, tool_call_name=self.name, parent_message_id=self.reply),
            ag.ToolCallArgsEvent(tool_call_id=self.id, delta=self.arguments),
            ag.ToolCallEndEvent(tool_call_id=self.id),
        ]


@dataclass(frozen=True)
class ToolOutput:
    id: str
    call: str
    content: str
    metadata: dict[str, Any]

    def events(self) -> list[ag.BaseEvent]:
        return [
            ag.ToolCallResultEvent(
                message_id=self.id, tool_call_id=self.call, content=self.content, role="tool", metadata=self.metadata
            )
        ]


Part = Text | ToolCall | ToolOutput


def checksum(part: Part) -> int:
    return zlib.crc32(ascii(part).encode())


def more_text(message_id: str, text: str) -> list[ag.BaseEvent]:
    """Return the event that appends text to a message. An empty text gets none, since the protocol forbids that."""
    return [ag.TextMessageContentEvent(message_id=message_id, delta=text)] if text else []


def parts_of(messages: Iterable[Message], errors: dict[UUID, str], by_others: Container[UUID]) -> Iterator[Part]:
    for message in messages:
        files = {"attachments": [_file(each) for each in message.attachments]} if message.attachments else {}
        if not (tool := message.tool):
            error = {"error": errors[message.turn_id]} if message.role == "user" and message.turn_id in errors else {}
            yield Text(message.id, message.role, jsontext.well_formed(message.text), {**files, **error} or None)
            continue
        reply = message.id.rpartition(":")[0]
        arguments = jsontext.dumps_well_formed({} if tool.arguments is None else tool.arguments)
        yield ToolCall(message.id, reply, jsontext.well_formed(tool.name), arguments)
        if tool.ok is not None:
            text = (
                RAN
                if tool.ok and isinstance(tool, HiddenToolUse)
                else jsontext.well_formed(jsontext.as_text(tool.output))
            )
            content = cut(text, options().MAX_RESULT_BYTES) if text or tool.ok else FAILED
            by_other = {"byOther": True} if tool.call_id in by_others else {}
            yield ToolOutput(f"{message.id}:result", message.id, content, {"ok": tool.ok, **files, **by_other})


def snapshot(parts: Iterable[Part]) -> ag.MessagesSnapshotEvent:
    messages: dict[str, Any] = {}
    for part in parts:
        match part:
            case Text():
                kind = ag.UserMessage if part.role == "user" else ag.AssistantMessage
                messages[part.id] = kind(id=part.id, content=part.content(), metadata=part.metadata)
            case ToolCall():
                reply = messages.setdefault(part.reply, ag.AssistantMessage(id=part.reply))
                call = ag.ToolCall(id=part.id, function=ag.FunctionCall(name=part.name, arguments=part.arguments))
                reply.tool_calls = [*(reply.tool_calls or ()), call]
            case ToolOutput():
                messages[part.id] = ag.ToolMessage(
                    id=part.id, tool_call_id=part.call, content=part.content, metadata=part.metadata
                )
    return ag.MessagesSnapshotEvent(messages=list(messages.values()))


def plain_json(value: Any) -> Any:
    """Return a value without the numbers and characters that only Layover's own JSON keeps."""
    return jsontext.loads_as_floats(jsontext.dumps_well_formed(value))


def _file(file: Any) -> dict[str, Any]:
    return {
        "id": str(file.id),
        "name": file.name,
        "mediaType": file.media_type,
        "size": file.size,
        "leftOut": file.left_out,
        "guessedEncoding": file.guessed_encoding,
    }
