"""What real providers are reported to refuse. A strict scripted model refuses all of it, with a 400."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

from .messages import Message
from .script import ModelRequest
from .streams import ScriptedReply

MESSAGE_KEYS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id"}
REASONING_KEYS = {"reasoning_content", "extra_content"}
ALWAYS_REASONS = re.compile("gemini-3|deepseek")


class Strictness:
    def __init__(self) -> None:
        self.deployments: dict[str, str] = {}  # the model behind each Azure deployment's name
        self._signed: dict[str, tuple[str, str]] = {}  # by signature: the model, and its reasoning
        self._signatures: dict[tuple[str, str], str] = {}  # by model and call id

    def remember(self, reply: ScriptedReply) -> None:
        if reply.signature:
            model = reply.request.body["model"]
            self._signed[reply.signature] = model, reply.reasoning
            self._signatures |= {(model, str(call.id)): reply.signature for call in reply.calls}

    def objections(self, request: ModelRequest) -> list[str]:
        model = self.deployments.get(request.body["model"], request.body["model"])
        rules = [_fields(request, model), _keys(request), _schemas(request), _order(request.parsed)]
        return [fault for rule in (*rules, self._reasoning(request)) for fault in rule]

    def _reasoning(self, request: ModelRequest) -> Iterator[str]:
        """Gemini 3, DeepSeek and Anthropic want theirs back, and nobody takes another's."""
        model = request.body["model"]
        for message in (each for each in request.parsed if each.role == "assistant"):
            given = self._signatures.get((model, message.call_ids[0])) if message.call_ids else None
            if not message.signature and (given or (message.call_ids and ALWAYS_REASONS.search(model))):
                yield "Function call is missing a thought_signature."
            if message.signature and self._signed.get(message.signature, [None])[0] != model:
                yield "Invalid signature: this model did not give it."
            if message.reasoning != self._signed.get(message.signature, (model, ""))[1]:
                yield "The reasoning_content in the thinking mode must be passed back to the API, unchanged."


def _fields(request: ModelRequest, model: str) -> Iterator[str]:
    body, minor = request.body, re.match(r"gpt-5\.(\d+)", model)
    if request.wire == "completions" and minor and body.get("tools"):
        effort = body.get("reasoning_effort", "medium" if int(minor[1]) >= 6 else "none")
        if int(minor[1]) >= 4 and effort != "none":
            yield f"Function tools with reasoning_effort are not supported for {model}. Please use /v1/responses."
    if re.match(r"o\d|gpt-5", model) and body.get("temperature", 1) != 1:
        yield "Unsupported value: 'temperature'. Only the default (1) value is supported."
    if "mistral" in model and ("tool", "user") in pairwise(role for role, _ in request.messages):
        yield "Unexpected role 'user' after role 'tool'."
    version = re.search(r"api-version=(\d{4}-\d\d-\d\d)", request.path)
    if request.wire == "responses" and version and version[1] < "2025-03-01":
        yield "Azure OpenAI Responses API is enabled only for api-version 2025-03-01-preview and later."
    if request.wire == "anthropic" and body.get("max_tokens", 0) <= body.get("thinking", {}).get("budget_tokens", 0):
        yield "max_tokens is required, and must be greater than thinking.budget_tokens."


def _keys(request: ModelRequest) -> Iterator[str]:
    """Groq, Mistral and Fireworks refuse a key that they do not know."""
    for message in request.body.get("messages", []):
        for key in message.keys() - MESSAGE_KEYS - (REASONING_KEYS if message["role"] == "assistant" else set()):
            yield f"For 'role:{message['role']}', property '{key}' is unsupported."


def _schemas(request: ModelRequest) -> Iterator[str]:
    for name, tool in request.tools.items():
        if _lacks_items(tool["parameters"]):
            yield f"Invalid schema for function '{name}': array schema missing items."


def _lacks_items(node: Any) -> bool:
    if isinstance(node, dict):
        return (node.get("type") == "array" and "items" not in node) or _lacks_items(list(node.values()))
    return isinstance(node, list) and any(map(_lacks_items, node))


def _order(messages: list[Message]) -> Iterator[str]:
    for index, message in enumerate(messages):
        if message.role != "tool":
            results = takewhile(lambda each: each.role == "tool", messages[index + 1 :])
            if {each.call_ids[0] for each in results} != set(message.call_ids) or not all(message.call_ids):
                yield "Each tool call needs an id, and must be followed by the tool message with that id."
        if message.role in ("user", "assistant") and not (message.text.strip() or message.call_ids):
            yield "Messages must have content that is not empty."
