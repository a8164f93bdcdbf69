"""The rules by which real providers are reported to refuse requests.

A strict scripted model answers a request that breaks any of them with a 400.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

from sdk_bridge.jsontext import values_in

from .messages import Message
from .script import ModelRequest
from .streams import ScriptedReply

MESSAGE_KEYS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id"}
REASONING_KEYS = {"reasoning_content", "extra_content"}
ALWAYS_REASONS = re.compile("gemini-[3-9]|deepseek")
BINDS_THINKING = re.compile(r"claude-[a-z]+-(5[.-][1-9]|[6-9])")
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
ONLY_ON_RESPONSES = re.compile(r"(gpt-5[.\d]*|o\d)-(pro|codex)")
ANTHROPIC_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
LIMITS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "maxItems", "oneOf"}


class Strictness:
    def __init__(self) -> None:
        self.deployments: dict[str, str] = {}  # the model behind each Azure deployment's name
        self._signed: dict[str, tuple[str, str]] = {}  # by signature: the model, and its reasoning
        self._signatures: dict[tuple[str, str], str] = {}  # by model and call id
        self._prefixes: dict[str, int] = {}  # by signature: the hash of all that came before a bound block

    def remember(self, reply: ScriptedReply) -> None:
        if reply.signature:
            model = reply.request.body["model"]
            self._signed[reply.signature] = model, reply.reasoning
            self._signatures |= {(model, str(call.id)): reply.signature for call in reply.calls}
            if reply.request.wire == "anthropic" and BINDS_THINKING.search(model):
                self._prefixes[reply.signature] = _prefix(reply.request, len(reply.request.body["messages"]))

    def objections(self, request: ModelRequest) -> list[str]:
        model = self.deployments.get(request.body["model"], request.body["model"])
        rules = [_fields(request, model), _keys(request), _schemas(request), _format(request, model)]
        rules += [_order(request.parsed), self._bound_thinking(request), self._reasoning(request)]
        return [fault for rule in rules for fault in rule]

    def _bound_thinking(self, request: ModelRequest) -> Iterator[str]:
        """Yield an objection for each thinking block whose preceding instructions, tools or messages have changed.

        Recent Claude models refuse such a block.
        """
        for number, message in enumerate(
            request.body["messages"] if self._prefixes and "messages" in request.body else ()
        ):
            for place, block in enumerate(message["content"] if isinstance(message["content"], list) else ()):
                if (bound := self._prefixes.get(block.get("signature"))) and bound != _prefix(request, number):
                    yield f"messages.{number}.content.{place}: {BOUND}"

    def _reasoning(self, request: ModelRequest) -> Iterator[str]:
        """Yield an objection for reasoning or a signature that is missing, changed or from another model.

        Gemini 3, DeepSeek and Anthropic require theirs back, and no provider accepts another's.
        """
        model = request.body["model"]
        for message in (each for each in request.parsed if each.role == "assistant"):
            given = self._signatures.get((model, message.call_ids[0])) if message.call_ids else None
            given = None if given in self._prefixes else given  # a bound block may be left out
            if not message.signature and (given or (message.call_ids and ALWAYS_REASONS.search(model))):
                yield "Function call is missing a thought_signature."
            if message.signature and self._signed.get(message.signature, [None])[0] != model:
                yield "Invalid signature: this model did not give it."
            if message.reasoning != self._signed.get(message.signature, (model, ""))[1]:
                yield "The reasoning_content in the thinking mode must be passed back to the API, unchanged."


def _prefix(request: ModelRequest, messages: int) -> int:
    body = request.body
    text = json.dumps([body.get("system"), body.get("tools"), body["messages"][:messages]])
    return hash(text.replace(', "cache_control": {"type": "ephemeral"}', ""))


def _fields(request: ModelRequest, model: str) -> Iterator[str]:
    body, minor = request.body, re.match(r"gpt-5\.(\d+)", model)
    if request.wire == "completions" and minor and body.get("tools"):
        effort = body.get("reasoning_effort", "medium" if int(minor[1]) >= 6 else "none")
        if int(minor[1]) >= 4 and effort != "none":
            yield f"Function tools with reasoning_effort are not supported for {model}. Please use /v1/responses."
    if request.wire == "completions" and ONLY_ON_RESPONSES.match(model):
        yield "This model is only supported in v1/responses and not in v1/chat/completions."
    if model == "gpt-5-pro" and body.get("reasoning", {}).get("effort", "high") != "high":
        yield "Unsupported value: 'medium' is not supported with the 'gpt-5-pro' model. Supported values are: 'high'."
    if request.wire == "completions" and re.match(r"o\d|gpt-\d", model) and (tools := len(request.tools)) > 128:
        yield f"Invalid 'tools': array too long. Expected an array with maximum length 128, but got one of {tools}."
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
    """Yield an objection for each unknown key in a message, as Groq, Mistral and Fireworks refuse those."""
    for message in request.body.get("messages", []):
        for key in message.keys() - MESSAGE_KEYS - (REASONING_KEYS if message["role"] == "assistant" else set()):
            yield f"For 'role:{message['role']}', property '{key}' is unsupported."


def _schemas(request: ModelRequest) -> Iterator[str]:
    for number, (name, tool) in enumerate(request.tools.items()):
        schema, is_anthropic = tool["parameters"], request.wire == "anthropic"
        where = f"tools.{number}.custom.input_schema" if is_anthropic else f"Invalid schema for function '{name}'"
        if any(node.get("type") == "array" and "items" not in node for node in _nodes(schema)):
            yield f"{where}: array schema missing items."
        if schema.keys() & {"oneOf", "allOf", "anyOf"}:
            yield f"{where}: the schema does not support oneOf, allOf, or anyOf at the top level."
        if is_anthropic and not all(map(ANTHROPIC_PROPERTY.fullmatch, schema.get("properties", {}))):
            yield f"{where}.properties: Property keys should match pattern '^{ANTHROPIC_PROPERTY.pattern}$'"


def _format(request: ModelRequest, model: str) -> Iterator[str]:
    """Yield objections by the rules of structured output: Anthropic's, and OpenAI's for a strict schema."""
    body, is_anthropic = request.body, request.wire == "anthropic"
    holder = body.get("output_config") or body.get("text") or {}
    if not (given := holder.get("format") or body.get("response_format", {}).get("json_schema")):
        return
    where = "output_config.format.schema" if is_anthropic else "Invalid schema for response_format"
    if "deepseek" in model:
        yield "This response_format type is unavailable now."
    if given["schema"].get("type") != "object":
        yield f"{where}: the root must be of type 'object'."
    for node in _nodes(given["schema"]) if is_anthropic or given.get("strict") else ():
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            yield f"{where}: 'additionalProperties' must be supplied and be false."
        if node.get("type") == "object" and not is_anthropic and set(node.get("required", ())) != {*node["properties"]}:
            yield f"{where}: 'required' must have every key in properties."
        if is_anthropic and isinstance(node.get("type"), str) and (found := node.keys() & LIMITS):
            yield f"{where}: {', '.join(sorted(found))} is not supported."


def _nodes(value: Any) -> Iterator[dict[str, Any]]:
    return (each for each in values_in(value) if isinstance(each, dict))


def _order(messages: list[Message]) -> Iterator[str]:
    for index, message in enumerate(messages):
        if message.role != "tool":
            results = takewhile(lambda each: each.role == "tool", messages[index + 1 :])
            if {each.call_ids[0] for each in results} != set(message.call_ids) or not all(message.call_ids):
                yield "Each tool call needs an id, and must be followed by the tool message with that id."
        if message.role in ("user", "assistant") and not (message.text.strip() or message.call_ids):
            yield "Messages must have content that is not empty."
