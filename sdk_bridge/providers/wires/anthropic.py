"""Anthropic's Messages API."""

from sdk_bridge import jsontext
from sdk_bridge.error_codes import name_in
from sdk_bridge.providers.answer_schema import AnswerSchema
from sdk_bridge.providers.errors import stream_error
from sdk_bridge.providers.families import claude_version
from sdk_bridge.providers.history import (
    Call,
    Delta,
    Ending,
    Json,
    Prompt,
    Reply,
    Request,
    RequestUsage,
    Response,
    Results,
    json_object,
    new_call_id,
)

from .base import Reader, Wire, count, marked_for_cache
from .deltas import Pieces, joined

ENDINGS = {
    **dict.fromkeys(["end_turn", "stop_sequence", "tool_use"], Ending.FINISHED),
    **dict.fromkeys(["max_tokens", "model_context_window_exceeded", "pause_turn", "compaction"], Ending.CUT),
    "schema_enforcement_failed": Ending.INVALID,
    "refusal": Ending.REFUSED,
    "server_timeout": Ending.BROKEN_OFF,
}


class AnthropicReader(Reader):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._closed: set[int] = set()
        self._reason = self._refusal = ""
        self._usage: Json = {}

    def receive(self, event: Json) -> Delta:
        match event.get("type"):
            case "message_start":
                self._usage |= event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                return Delta(event["content_block"].get("text") or "")
            case "content_block_delta":
                self._grow(self._blocks[event["index"]], event["delta"])
                return Delta(event["delta"].get("text") or "")
            case "content_block_stop":
                self._closed.add(event["index"])
            case "message_delta":
                self._usage |= {name: value for name, value in (event.get("usage") or {}).items() if value}
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._refusal = str((event["delta"].get("stop_details") or {}).get("explanation") or self._refusal)
                self.ended = bool(self._reason)
            case "message_stop":
                self.ended = True
            case "error" | None if event.get("error") or event.get("message"):
                raise stream_error(event.get("error") or event)
        return Delta()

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
        lacks_call = self._reason == "tool_use" and not calls
        ending = ENDINGS.get(self._reason, Ending.STOPPED) if self._reason else Ending.INVALID
        return Response(
            Reply(text, tuple(calls), [{"role": "assistant", "content": content}]),
            Ending.BAD_CALL if lacks_call else ending,
            self._reason or "none",
            self._refusal,
            thoughts="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
        )

    def usage(self) -> RequestUsage:
        usage = self._usage
        cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        return RequestUsage(
            count(usage, "input_tokens") + cached + written,
            count(usage, "output_tokens"),
            cached,
            written,
            count(usage, "cache_creation.ephemeral_1h_input_tokens"),
            count(usage, "server_tool_use.web_search_requests"),
            service_tier=name_in(usage.get("service_tier")),
            speed=name_in(usage.get("speed")),
            region=name_in(usage.get("inference_geo")),
        )

    @staticmethod
    def _grow(block: Json, delta: Json) -> None:
        """Append each field of a delta to the block's field of that name: text, thinking, signature or any other."""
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
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        system = _text(request.instructions)
        return {"system": system or None, "messages": self.items(request.history), "tools": tools or None}

    def cache_marks(self, body: Json) -> Json:
        *earlier, last = body["messages"]
        return {
            **{name: marked_for_cache(body[name]) for name in ("system", "tools") if body[name]},
            "messages": [*earlier, {**last, "content": marked_for_cache(last["content"])}],
        }

    def answer_format(self, schema: AnswerSchema) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema.closed}}} if schema.closed else {}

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
