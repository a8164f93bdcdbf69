"""Anthropic's messages."""

from sdk_bridge import jsontext
from sdk_bridge.providers.errors import stream_error
from sdk_bridge.providers.families import claude_version
from sdk_bridge.providers.history import (
    Call,
    Ending,
    Json,
    Prompt,
    Reply,
    Request,
    Response,
    Results,
    Usage,
    json_object,
    new_call_id,
)

from .base import Reader, Wire, count
from .deltas import Pieces, joined

ENDINGS = {
    "max_tokens": Ending.CUT,
    "model_context_window_exceeded": Ending.CUT,
    "pause_turn": Ending.CUT,
    "refusal": Ending.REFUSED,
}
CACHED = {"cache_control": {"type": "ephemeral"}}  # the request up to here is cheaper next time


class AnthropicReader(Reader):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._closed: set[int] = set()
        self._reason = ""
        self._usage: Json = {}

    def receive(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._usage |= event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                return str(event["content_block"].get("text", ""))
            case "content_block_delta":
                self._grow(self._blocks[event["index"]], event["delta"])
                return str(event["delta"].get("text", ""))
            case "content_block_stop":
                self._closed.add(event["index"])
            case "message_delta":
                self._usage |= {name: value for name, value in (event.get("usage") or {}).items() if value}
                self._reason = event["delta"].get("stop_reason") or self._reason
                self.ended = bool(self._reason)
            case "error" | None if event.get("error") or event.get("message"):
                raise stream_error(event.get("error") or event)
        return ""

    def response(self) -> Response:
        blocks, calls = [], []
        for index, block in joined(self._blocks).items():
            written = block.pop("partial_json", "")
            if "input" in block or written:
                block["input"] = json_object(written) or block.get("input", {})
            if block["type"] == "tool_use":
                block = {"input": {}, **block, "id": block.get("id") or new_call_id()}
                unwritten = jsontext.dumps(block["input"]) if index in self._closed else ""
                calls.append(Call(block["id"], block["name"], written or unwritten))
            blocks.append(block)
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        content = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        return Response(
            Reply(text, tuple(calls), [{"role": "assistant", "content": content}]),
            ENDINGS.get(self._reason, Ending.FINISHED),
        )

    def usage(self) -> Usage:
        cached, written = (
            count(self._usage, "cache_read_input_tokens"),
            count(self._usage, "cache_creation_input_tokens"),
        )
        read = count(self._usage, "input_tokens") + cached + written
        return Usage(read, count(self._usage, "output_tokens"), cached, written)

    @staticmethod
    def _grow(block: Json, delta: Json) -> None:
        """A delta's field adds to the block's field of the same name: text, thinking, signature or any other."""
        for name, value in delta.items():
            if name == "citation":
                block["citations"] = [*(block.get("citations") or []), value]
            elif name != "type" and isinstance(value, str):
                if not isinstance(block.get(name), Pieces):
                    block[name] = Pieces([block.get(name) or ""])
                block[name].append(value)


class Anthropic(Wire):
    name, path, reader = "anthropic", "v1/messages", AnthropicReader

    def body(self, request: Request) -> Json:
        *earlier, last = self.items(request.history)
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        return {
            "system": _cached(_text(request.instructions)) or None,
            "messages": [*earlier, {**last, "content": _cached(last["content"])}],
            "tools": _cached(tools) or None,
        }

    def defaults(self, model: str) -> Json:
        if claude_version(model) >= (4, 6):
            return {"max_tokens": 32_000, "thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}}
        if claude_version(model) >= (4, 0):
            return {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 2048}}
        return {"max_tokens": 8192}

    def prompt(self, prompt: Prompt) -> list[Json]:
        files = [
            {
                "type": "image" if file.is_picture else "document",
                "source": {"type": "base64", "media_type": file.media_type, "data": file.base64},
            }
            for file in prompt.files
        ]
        return [{"role": "user", "content": [*_text(prompt.text), *files]}]

    def plain_reply(self, reply: Reply) -> list[Json]:
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json_object(call.arguments) or {}}
            for call in reply.calls
        ]
        return [{"role": "assistant", "content": [*_text(reply.text), *calls]}]

    def results(self, results: Results) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": each.call_id, "content": each.text} for each in results.results
        ]
        return [{"role": "user", "content": blocks}]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _cached(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], *({**block, **CACHED} for block in blocks[-1:])]
