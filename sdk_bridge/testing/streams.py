"""Writing a reply as the events of each of the three wires."""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .messages import Json
from .script import Fail, ModelRequest, ToolCall

ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass
class ScriptedReply:
    request: ModelRequest
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)  # each with its id
    commentary: tuple[str, ...] = ()
    reasoning: str = ""
    signature: str = ""
    stop: str = ""  # why it ends early
    pause: float = 0  # before each word

    def pieces(self, text: str) -> list[str]:
        return re.findall(r"\s*\S+\s*", text) if self.pause else _halves(text)

    @property
    def tokens(self) -> tuple[int, int]:
        """The input and output token counts, at about 4 characters a token."""
        written = self.text + "".join(json.dumps(call.arguments) for call in self.calls)
        return len(self.request.text) // 4 + 1, len(written) // 4 + 1

    def arguments(self, call: ToolCall) -> str:
        return "" if self.stop in ("length", "disconnect") and call is self.calls[-1] else json.dumps(call.arguments)


def stream(reply: ScriptedReply) -> str:
    events = list(WRITERS[reply.request.wire](reply))
    if reply.request.wire != "completions":
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * (
        reply.stop != "disconnect"
    )


def whole_completion(reply: ScriptedReply) -> str:
    """Return the response's body for a chat-completions request that does not stream."""
    calls = [_completions_call(reply, call) for call in reply.calls]
    message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return json.dumps({**_completion(reply), "object": "chat.completion", "choices": [choice], "usage": _usage(reply)})


def error_body(request: ModelRequest, failure: Fail) -> Json:
    kind = ERROR_TYPES.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
    code = {"code": failure.code} if failure.code else {}
    error = {"type": kind, "message": failure.message, **code}
    return {"type": "error", "error": error} if request.wire == "anthropic" else {"error": error}


def _halves(text: str) -> list[str]:
    return list(filter(None, [text[: len(text) // 2], text[len(text) // 2 :]]))


def _completion(reply: ScriptedReply) -> Json:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": reply.request.body["model"]}


def _completions_call(reply: ScriptedReply, call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": reply.arguments(call)}}


def _finish_reason(reply: ScriptedReply) -> str:
    return reply.stop if reply.stop in ("length", "content_filter") else "tool_calls" if reply.calls else "stop"


def _usage(reply: ScriptedReply) -> Json:
    read, written = reply.tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _completions(reply: ScriptedReply) -> Iterator[Json]:
    """Yield a reply's chat-completions chunks. Reasoning is sent as DeepSeek does, and the signature as Gemini does."""
    signed = {"extra_content": {"google": {"thought_signature": reply.signature}}} if reply.signature else {}
    deltas: list[Json] = [{"role": "assistant", **({} if reply.calls else signed)}]
    deltas += [{"reasoning_content": half} for half in _halves(reply.reasoning)]
    deltas += [{"refusal" if reply.stop == "refusal" else "content": half} for half in reply.pieces(reply.text)]
    for index, call in enumerate(reply.calls):
        opening = {**_completions_call(reply, call), "function": {"name": call.name, "arguments": ""}}
        pieces: list[Json] = [{"function": {"arguments": half}} for half in _halves(reply.arguments(call))]
        deltas += [
            {"tool_calls": [{"index": index, **piece}]} for piece in [opening | ({} if index else signed), *pieces]
        ]
    chunk = {**_completion(reply), "object": "chat.completion.chunk"}
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    if reply.stop != "disconnect":
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(reply)}]}
        if reply.request.body.get("stream_options", {}).get("include_usage"):
            yield {**chunk, "choices": [], "usage": _usage(reply)}


def _responses(reply: ScriptedReply) -> Iterator[Json]:
    return ({**event, "sequence_number": number} for number, event in enumerate(_responses_events(reply)))


def _responses_events(reply: ScriptedReply) -> Iterator[Json]:
    items = [{"id": f"{item['type'][:2]}_{uuid.uuid4().hex}", **item} for item in _responses_items(reply)]
    response = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": reply.request.body["model"],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        yield from ({**event, "output_index": index} for event in _item_events(reply, item))
    if reply.stop != "disconnect":
        read, written = reply.tokens
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.stop)
        status = "incomplete" if reason else "completed"
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        }
        ending = {"status": status, "incomplete_details": reason and {"reason": reason}, "usage": usage}
        yield {"type": f"response.{status}", "response": {**response, "output": items, **ending}}


def _responses_items(reply: ScriptedReply) -> Iterator[Json]:
    if reply.signature:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield {"type": "reasoning", "summary": summary, "encrypted_content": reply.signature}
    messages = [(text, "commentary") for text in reply.commentary]
    for text, phase in [*messages, (reply.text, "commentary" if reply.calls else "final_answer")]:
        said = {"type": "output_text", "text": text, "annotations": []}
        part = {"type": "refusal", "refusal": text} if reply.stop == "refusal" else said
        if text:
            yield {"type": "message", "role": "assistant", "status": "completed", "phase": phase, "content": [part]}
    for call in reply.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": reply.arguments(call)}


def _item_events(reply: ScriptedReply, item: Json) -> Iterator[Json]:
    empty: dict[str, Json] = {"message": {"content": [], "status": "in_progress"}, "function_call": {"arguments": ""}}
    yield {"type": "response.output_item.added", "item": item | empty.get(item["type"], {})}
    for part in item.get("content", []):
        field, place = "refusal" if "refusal" in part else "text", {"item_id": item["id"], "content_index": 0}
        yield {"type": "response.content_part.added", **place, "part": {**part, field: ""}}
        delta: Json = {
            "type": f"response.{part['type']}.delta",
            **place,
            **({} if "refusal" in part else {"logprobs": []}),
        }
        yield from ({**delta, "delta": piece} for piece in reply.pieces(part[field]))
    for half in _halves(item.get("arguments", "")):
        yield {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": half}
    yield {"type": "response.output_item.done", "item": item}


def _anthropic(reply: ScriptedReply) -> Iterator[Json]:
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.signature:
        thinking = [{"type": "thinking_delta", "thinking": half} for half in _halves(reply.reasoning)]
        signature = {"type": "signature_delta", "signature": reply.signature}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [*thinking, signature]))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in reply.calls:
        pieces = [{"type": "input_json_delta", "partial_json": half} for half in _halves(reply.arguments(call))]
        blocks.append(({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, pieces))
    read, written = reply.tokens
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": read, "output_tokens": 1}
    yield {"type": "message_start", "message": {**message, "model": reply.request.body["model"], "usage": usage}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if reply.stop != "disconnect":
        early = {"length": "max_tokens", "content_filter": "refusal", "refusal": "refusal"}
        reason = early.get(reply.stop, "tool_use" if reply.calls else "end_turn")
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": written}}
        yield {"type": "message_stop"}


WRITERS: dict[str, Callable[[ScriptedReply], Iterator[Json]]] = {
    "completions": _completions,
    "responses": _responses,
    "anthropic": _anthropic,
}
