"""OpenAI's Responses API, with nothing stored at the provider."""

from sdk_bridge.providers.errors import stream_error
from sdk_bridge.providers.families import UNKNOWN, gpt_reasons, gpt_version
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
    new_call_id,
)

from .base import Reader, Wire, count


class ResponsesReader(Reader):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._text: list[str] = []
        self._final: Json = {}
        self._incomplete = False

    def receive(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta":
                self._text.append(event["delta"])
                return self._text[-1]
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._final, self.ended = event["response"], True
                self._incomplete = event["type"] == "response.incomplete" or self._final.get("status") == "incomplete"
            case "response.failed":
                self._final = event["response"]
                raise stream_error(event["response"].get("error"))
            case "error" | None if event.get("error") or event.get("message"):
                raise stream_error(event.get("error") or event)
        return ""

    def response(self) -> Response:
        items = [_returnable(item) for item in self._final.get("output") or self._items if _can_go_back(item)]
        parts = [part for item in items if item["type"] == "message" for part in item.get("content", [])]
        text = "".join(self._text) or "".join(part.get("text", "") for part in parts)
        refusal = "".join(part.get("refusal", "") for part in parts)
        calls = [item for item in items if item["type"] == "function_call"]
        return Response(
            Reply(text, tuple(Call(call["call_id"], call["name"], call["arguments"]) for call in calls), items),
            Ending.REFUSED if refusal else self._ending(calls),
            refusal,
        )

    def usage(self) -> Usage:
        usage = self._final.get("usage")
        cached = count(usage, "input_tokens_details", "cached_tokens")
        return Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)

    def _ending(self, calls: list[Json]) -> Ending:
        if (self._final.get("incomplete_details") or {}).get("reason") == "content_filter":
            return Ending.FILTERED
        cut = self._incomplete or any(call.get("status", "completed") != "completed" for call in calls)
        return Ending.CUT if cut else Ending.FINISHED


def _can_go_back(item: Json) -> bool:
    """Reasoning that is only an id points at something that the provider did not store."""
    return bool(item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content"))


def _returnable(item: Json) -> Json:
    item = {name: value for name, value in item.items() if value is not None}
    if item["type"] == "function_call":
        item |= {"call_id": item.get("call_id") or new_call_id(), "arguments": item.get("arguments") or "{}"}
    return item


class Responses(Wire):
    name, path, reader = "responses", "responses", ResponsesReader

    def body(self, request: Request) -> Json:
        return {
            "instructions": request.instructions or None,
            "input": self.items(request.history),
            # Strict is the default here, and refuses every schema that has an optional field.
            "tools": [{"type": "function", **vars(tool), "strict": False} for tool in request.tools] or None,
            "store": False,
        }

    def defaults(self, model: str) -> Json:
        if UNKNOWN < gpt_version(model) < (5, 0):
            return {}  # these refuse to be asked for reasoning
        effort = {"reasoning": {"effort": "medium"}} if gpt_reasons(model) else {}
        return {"include": ["reasoning.encrypted_content"], **effort}

    def prompt(self, prompt: Prompt) -> list[Json]:
        files = [
            {"type": "input_image", "image_url": file.url, "detail": "auto"}
            if file.is_picture
            else {"type": "input_file", "filename": file.name, "file_data": file.url}
            for file in prompt.files
        ]
        return [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt.text}, *files]}]

    def plain_reply(self, reply: Reply) -> list[Json]:
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in reply.calls
        ]
        return [message, *calls] if reply.text else [*calls]

    def results(self, results: Results) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": each.call_id, "output": each.text} for each in results.results
        ]
