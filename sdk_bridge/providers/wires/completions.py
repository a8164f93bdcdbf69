"""OpenAI's chat completions, which most other providers copy."""

from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.providers.answer_schema import AnswerSchema
from sdk_bridge.providers.errors import stream_error
from sdk_bridge.providers.families import gpt_takes_effort, gpt_version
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

from .base import Reader, Wire, marked_for_cache, openai_usage
from .deltas import Pieces, joined, merge

CALLS_TOOLS = ("tool_calls", "tool_call", "tool_use", "function_call")
# OpenAI's stop reasons, Gemini's, and those that compatible servers are known to give.
REASONS = {
    Ending.FINISHED: f"stop stop_sequence end_turn eos eos_token complete {' '.join(CALLS_TOOLS)}",
    Ending.CUT: "length model_length max_tokens model_context_window_exceeded continuation",
    Ending.BAD_CALL: "function_call_filter malformed_function_call unexpected_tool_call too_many_tool_calls",
    Ending.INVALID: "malformed_response",
    Ending.FILTERED: (
        "content_filter safety sensitive recitation language blocklist prohibited_content spii escalation jailbreak "
        "model_armor image_safety image_prohibited_content image_recitation guardrail_intervened"
    ),
    Ending.REFUSED: "refusal",
    Ending.BROKEN_OFF: "error abort network_error insufficient_system_resource",
    Ending.BAD_REQUEST: "missing_thought_signature",
    Ending.STOPPED: "other image_other no_image pup_limited_disabled finish_reason_unspecified repetition",
}
ENDINGS = {reason: ending for ending, reasons in REASONS.items() for reason in reasons.split()}


def ending_of(reason: str) -> Ending:
    """Classify a stop reason. Gemini adds its own to a general one, as in "content_filter: RECITATION"."""
    endings = [ENDINGS.get(part.strip(), Ending.STOPPED) for part in reversed(reason.lower().split(":"))]
    if all(ending is Ending.FINISHED for ending in endings):
        return Ending.FINISHED
    return next((ending for ending in endings if ending not in (Ending.FINISHED, Ending.STOPPED)), Ending.STOPPED)


class CompletionsReader(Reader):
    def __init__(self) -> None:
        self._fields: Json = {}
        self._text: list[str] = []
        self._parts: list[Json] = []  # what `content` holds besides text, where it is a list
        self._calls: list[Json] = []
        self._reason = self._service_tier = ""
        self._usage: Json = {}

    def receive(self, event: Json) -> Delta:
        if event.get("error"):
            raise stream_error(event["error"])
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        self._service_tier = event.get("service_tier") or self._service_tier
        choice: Json = next((each for each in event.get("choices") or [] if not each.get("index")), {})
        if reason := choice.get("finish_reason"):
            self._reason, self.ended = str(reason), True
        delta = dict(choice.get("delta") or {})
        for piece in delta.pop("tool_calls", None) or []:
            self._receive_call(piece)
        text = self._receive_content(delta.pop("content", None) or "")
        merge(self._fields, delta)
        return Delta(text)

    def receive_done(self) -> None:
        self.ended = True  # some servers give no `finish_reason`

    def response(self) -> Response:
        fields, text = joined(self._fields), "".join(self._text)
        refusal = fields.pop("refusal", "")
        calls = [self._finished(joined(call)) for call in self._calls]
        content = [*self._parts, *([{"type": "text", "text": text}] if text else [])] if self._parts else text or None
        message = {**fields, "role": "assistant", "content": content, **({"tool_calls": calls} if calls else {})}
        parsed = tuple(Call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls)
        ending, thoughts = Ending.REFUSED if refusal else self._ending(), _thoughts(fields, self._parts)
        return Response(Reply(text, parsed, [message]), ending, self._reason or "none", refusal, thoughts=thoughts)

    def usage(self) -> RequestUsage:
        return openai_usage(self._usage, "prompt_tokens", "completion_tokens", self._service_tier)

    def _ending(self) -> Ending:
        if not self._reason:  # then only the count of tokens, which comes last, shows that nothing is missing
            return Ending.FINISHED if self.usage().output else Ending.INVALID
        return Ending.BAD_CALL if self._reason.lower() in CALLS_TOOLS and not self._calls else ending_of(self._reason)

    def _receive_content(self, content: str | list[Json]) -> str:
        if isinstance(content, list):
            self._parts += [part for part in content if part.get("type") != "text"]
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._text.append(content)
        return content

    def _receive_call(self, piece: Json) -> None:
        call = next((call for call in reversed(self._calls) if call.get("index") == piece.get("index")), None)
        if call is None or _starts_another(piece, call):
            self._calls.append(call := {})
        merge(call, {name: value for name, value in piece.items() if name != "id" or not joined(call.get("id"))})

    def _finished(self, call: Json) -> Json:
        """Return a streamed tool call with defaults for a missing id, name or arguments.

        Empty arguments become `{}` only if the provider says that the model finished.
        """
        call.pop("index", None)
        function = {"name": "", **call.get("function", {})}
        none = "{}" if self._ending() is Ending.FINISHED else ""
        function["arguments"] = jsontext.as_text(function.get("arguments")).strip() or none
        return {**call, "id": call.get("id") or new_call_id(), "type": "function", "function": function}


def _thoughts(fields: Json, parts: list[Json]) -> str:
    """Return a reply's reasoning. Most servers give it a field, and Mistral gives it parts of the content."""
    chunks = (chunk for part in parts if isinstance(part.get("thinking"), list) for chunk in part["thinking"])
    found = fields.get("reasoning_content") or fields.get("reasoning")
    return found if isinstance(found, str) else "".join(chunk.get("text", "") for chunk in chunks)


def _starts_another(piece: Json, call: Json) -> bool:
    """Whether a streamed piece starts a new tool call. Some providers give parallel calls the same index, or none."""
    function = piece.get("function") or {}
    if not (function.get("name") and call.get("function", {}).get("name")):
        return False
    if piece.get("id"):
        return bool(piece["id"] != joined(call.get("id")))
    so_far = call["function"].get("arguments", Pieces())
    return bool(function.get("arguments")) and json_object(jsontext.as_text(joined(so_far))) is not None


class Completions(Wire):
    name, path, reader = "completions", "chat/completions", CompletionsReader

    def body(self, request: Request) -> Json:
        system = [{"role": "system", "content": request.instructions}] if request.instructions else []
        return {
            "messages": [*system, *self.items(request.history)],
            "tools": [{"type": "function", "function": vars(tool)} for tool in request.tools] or None,
        }

    def defaults(self, model: str) -> Json:
        """Return the default fields, which ask for usage and, on GPT-5 models before 5.4, for a reasoning effort.

        From gpt-5.4 on, OpenAI refuses tools beside a `reasoning_effort` on this wire.
        """
        effort = {"reasoning_effort": "medium"} if gpt_takes_effort(model) and gpt_version(model) < (5, 4) else {}
        return {"stream_options": {"include_usage": True}, **effort}

    def cache_marks(self, body: Json) -> Json:
        """Put cache breakpoints on the instructions, which sessions share, and on the last message."""
        messages = list(body["messages"])
        for index in {0 if messages[0]["role"] == "system" else -1, -1}:
            if content := messages[index]["content"]:
                parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
                messages[index] = {**messages[index], "content": marked_for_cache(parts)}
        return {"messages": messages}

    def answer_format(self, schema: AnswerSchema) -> Json:
        return {"response_format": {"type": "json_schema", "json_schema": schema.for_openai()}}

    def prompt(self, prompt: Prompt) -> list[Json]:
        files = [
            {"type": "image_url", "image_url": {"url": file.url}}
            if file.is_picture
            else {"type": "file", "file": {"filename": file.name, "file_data": file.url}}
            for file in prompt.files
        ]
        content: Any = [{"type": "text", "text": prompt.text}, *files] if files else prompt.text
        return [{"role": "user", "content": content}]

    def plain_reply(self, reply: Reply) -> list[Json]:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.calls
        ]
        return [{"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}]

    def results(self, results: Results) -> list[Json]:
        return [{"role": "tool", "tool_call_id": each.call_id, "content": each.text} for each in results.results]
