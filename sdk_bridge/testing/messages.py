"""Parsing a request's messages into one form, from any of the three wires."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Message:
    role: str
    text: str = ""
    call_ids: list[str] = field(default_factory=list)  # of the calls that it makes, or the one that it answers
    reasoning: str = ""
    signature: str = ""


def _completions(body: Json) -> list[Message]:
    messages = []
    for each in body["messages"]:
        calls = each.get("tool_calls") or []
        ids = [each.get("tool_call_id", "")] if each["role"] == "tool" else [call["id"] for call in calls]
        signature = (calls or [each])[0].get("extra_content", {}).get("google", {}).get("thought_signature", "")
        messages.append(
            Message(each["role"], _text(each.get("content")), ids, each.get("reasoning_content", ""), signature)
        )
    return messages


def _responses(body: Json) -> list[Message]:
    messages = [Message("system", body.get("instructions", ""))]
    for item in body["input"]:
        if item.get("type") == "function_call_output":
            messages.append(Message("tool", _text(item["output"]), [item["call_id"]]))
        elif item.get("role", "assistant") != "assistant":
            messages.append(Message(item["role"], _text(item["content"])))
        else:  # one reply is several items
            if messages[-1].role != "assistant":
                messages.append(Message("assistant"))
            reply = messages[-1]
            reply.text += _text(item.get("content"))
            reply.call_ids += [item["call_id"]] if "call_id" in item else []
            reply.reasoning += _text(item.get("summary"))
            reply.signature = reply.signature or item.get("encrypted_content", "")
    return messages


def _anthropic(body: Json) -> list[Message]:
    messages = [Message("system", _text(body.get("system")))]
    for each in body["messages"]:
        blocks = [{"type": "text", "text": each["content"]}] if isinstance(each["content"], str) else each["content"]
        results = [block for block in blocks if block["type"] == "tool_result"]
        messages += [Message("tool", _text(block.get("content")), [block["tool_use_id"]]) for block in results]
        if len(results) < len(blocks) or not blocks:
            ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            thought: Json = next((block for block in blocks if block["type"] == "thinking"), {})
            messages.append(
                Message(each["role"], _text(blocks), ids, thought.get("thinking", ""), thought.get("signature", ""))
            )
    return messages


def encoded_files(messages: list[Json]) -> Iterator[str]:
    for content in (message.get("content") for message in messages):
        for part in content if isinstance(content, list) else ():
            match part:
                case {"source": {"data": data}}:
                    yield data
                case {"image_url": {"url": url} | url} | {"file": {"file_data": url}} | {"file_data": url}:
                    yield url.partition(",")[2]


def _text(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


READERS: dict[str, Callable[[Json], list[Message]]] = {
    "completions": _completions,
    "responses": _responses,
    "anthropic": _anthropic,
}
