"""OpenAI's chat completions, which most other providers copy."""

from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.providers.errors import Outage, stream_error
from sdk_bridge.providers.families import gpt_reasons, gpt_version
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
from .deltas import Pieces, joined, merge

ENDINGS = {
    "stop": Ending.FINISHED,
    "tool_calls": Ending.FINISHED,
    "length": Ending.CUT,
    "model_length": Ending.CUT,
    "max_tokens": Ending.CUT,
    "content_filter": Ending.FILTERED,
    "safety": Ending.FILTERED,
}
BROKEN_OFF = {"error", "abort", "insufficient_system_resource"}


class CompletionsReader(Reader):
    def __init__(self) -> None:
        self._fields: Json = {}
        self._text: list[str] = []
        self._parts: list[Json] = []  # what `content` holds besides text, where it is a list
        self._calls: list[Json] = []
        self._reason = ""
        self._usage: Json = {}

    def receive(self, event: Json) -> str:
        if event.get("error"):
            raise stream_error(event["error"])
        self._usage = event.get("usage") or self._usage
        choice: Json = next((each for each in event.get("choices") or [] if not each.get("index")), {})
        if reason := choice.get("finish_reason"):
            self._reason, self.ended = reason.lower(), True
        delta = dict(choice.get("delta") or {})
        for piece in delta.pop("tool_calls", None) or []:
            self._receive_call(piece)
        text = self._receive_content(delta.pop("content", None) or "")
        merge(self._fields, delta)
        return text

    def receive_done(self) -> None:
        self.ended = True  # some servers give no `finish_reason`

    def response(self) -> Response:
        if self._reason in BROKEN_OFF:
            raise Outage(f"broke off its reply ({self._reason})")
        fields, text = joined(self._fields), "".join(self._text)
        refusal = fields.pop("refusal", "")
        calls = [self._finished(joined(call)) for call in self._calls]
        content = [*self._parts, *([{"type": "text", "text": text}] if text else [])] if self._parts else text or None
        message = {**fields, "role": "assistant", "content": content, **({"tool_calls": calls} if calls else {})}
        parsed = tuple(Call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls)
        ending = Ending.REFUSED if refusal else ENDINGS.get(self._reason, Ending.FINISHED)
        return Response(Reply(text, parsed, [message]), ending, refusal)

    def usage(self) -> Usage:
        return Usage(
            count(self._usage, "prompt_tokens"),
            count(self._usage, "completion_tokens"),
            count(self._usage, "prompt_tokens_details", "cached_tokens"),
        )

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
        """Empty arguments stand for none only if the provider says that the model finished."""
        call.pop("index", None)
        function = {"name": "", **call.get("function", {})}
        none = "{}" if ENDINGS.get(self._reason) is Ending.FINISHED else ""
        function["arguments"] = jsontext.as_text(function.get("arguments")).strip() or none
        return {**call, "id": call.get("id") or new_call_id(), "type": "function", "function": function}


def _starts_another(piece: Json, call: Json) -> bool:
    """Some providers give parallel calls the same index, or none."""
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
            "stream_options": {"include_usage": True},
        }

    def defaults(self, model: str) -> Json:
        """From gpt-5.4 on, OpenAI refuses tools beside a `reasoning_effort` on this wire."""
        return {"reasoning_effort": "medium"} if gpt_reasons(model) and gpt_version(model) < (5, 4) else {}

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
