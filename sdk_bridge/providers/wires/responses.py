"""OpenAI's Responses API, with nothing stored at the provider."""

from dataclasses import replace

from sdk_bridge.providers.answer_schema import AnswerSchema
from sdk_bridge.providers.errors import stream_error
from sdk_bridge.providers.families import UNKNOWN, gpt_takes_effort, gpt_version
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
    new_call_id,
)

from .base import CACHED, Reader, Wire, openai_usage

INCOMPLETE = {
    **dict.fromkeys(["max_output_tokens", "max_messages", "reasoning_deadline_exceeded", "steered"], Ending.CUT),
    "content_filter": Ending.FILTERED,
}
# Items that wait for the client to act. They come only from tools in a Provider's `body`, which Layover cannot run.
NEED_CLIENT = {
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
}


class ResponsesReader(Reader):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._text: list[str] = []
        self._final: Json = {}
        self._status = ""
        self._message = Delta()  # the one that is being written

    def receive(self, event: Json) -> Delta:
        match event.get("type"):
            case "response.output_item.added" if event["item"].get("type") == "message":
                if _is_commentary(event["item"]) or self._message.is_commentary:
                    self._message = Delta("", self._message.message + 1, _is_commentary(event["item"]))
            case "response.output_text.delta":
                self._text.append(event["delta"])
                return replace(self._message, text=event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" as kind:
                self._final, self.ended = event["response"], True
                self._status = self._final.get("status") or kind.removeprefix("response.")
                if self._final.get("error"):
                    raise stream_error(self._final["error"])
            case "response.failed":
                self._final = event["response"]
                raise stream_error(event["response"].get("error"))
            case "error" | None if event.get("error") or event.get("message"):
                raise stream_error(event.get("error") or event)
        return Delta()

    def response(self) -> Response:
        output = self._final.get("output") or self._items
        items = [_returnable(item) for item in output if _can_go_back(item)]
        messages = [item for item in items if item["type"] == "message"]
        commentary = tuple(_joined([item], "text") for item in messages if _is_commentary(item))
        answers = [item for item in messages if not _is_commentary(item)]
        text = _joined(answers, "text") if commentary else _joined(answers, "text") or "".join(self._text)
        calls = [item for item in items if item["type"] == "function_call"]
        ending, reason = self._ending(items)
        if refusal := _joined(messages, "refusal"):
            ending = Ending.REFUSED
        elif ending is Ending.FINISHED and commentary and not (answers or calls):
            ending = Ending.NO_ANSWER
        reply = Reply(text, tuple(Call(call["call_id"], call["name"], call["arguments"]) for call in calls), items)
        return Response(reply, ending, reason, refusal, commentary, _thoughts(output))

    def usage(self) -> RequestUsage:
        usage = openai_usage(self._final.get("usage"), "input_tokens", "output_tokens", self._final.get("service_tier"))
        return replace(usage, web_searches=sum(item.get("type") == "web_search_call" for item in self._items))

    def _ending(self, items: list[Json]) -> tuple[Ending, str]:
        if reason := (self._final.get("incomplete_details") or {}).get("reason"):
            return INCOMPLETE.get(reason, Ending.STOPPED), reason
        if self._status not in ("completed", "incomplete"):
            return Ending.STOPPED, self._status
        if waiting := next((item["type"] for item in items if item["type"] in NEED_CLIENT), ""):
            return Ending.STOPPED, waiting
        is_call_cut = any(item.get("status", "completed") != "completed" for item in items if "call_id" in item)
        is_cut = is_call_cut or "incomplete" in (self._status, *(item.get("status") for item in items[-1:]))
        return Ending.CUT if is_cut else Ending.FINISHED, self._status


def _is_commentary(message: Json) -> bool:
    return message.get("phase") == "commentary"


def _joined(messages: list[Json], field: str) -> str:
    return "".join(part.get(field) or "" for message in messages for part in message.get("content", []))


def _thoughts(output: list[Json]) -> str:
    reasoning = (item.get("content") or item.get("summary") or [] for item in output if item["type"] == "reasoning")
    return "\n\n".join(part["text"] for parts in reasoning for part in parts if part.get("text"))


def _can_go_back(item: Json) -> bool:
    """Whether an output item can be sent back. Reasoning with only an id cannot: the provider did not store it."""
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
        effort = {"reasoning": {"effort": "medium"}} if gpt_takes_effort(model) else {}
        return {"include": ["reasoning.encrypted_content"], **effort}

    def cache_marks(self, body: Json) -> Json:
        return CACHED

    def answer_format(self, schema: AnswerSchema) -> Json:
        return {"text": {"format": {"type": "json_schema", **schema.for_openai()}}}

    def prompt(self, prompt: Prompt) -> list[Json]:
        files = [
            {"type": "input_image", "image_url": file.url, "detail": "auto"}
            if file.is_picture
            else {"type": "input_file", "filename": file.name, "file_data": file.url}
            for file in prompt.files
        ]
        return [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt.text}, *files]}]

    def plain_reply(self, reply: Reply) -> list[Json]:
        message = {"type": "message", "role": "assistant", "content": reply.text}
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in reply.calls
        ]
        return [message, *calls] if reply.text else [*calls]

    def results(self, results: Results) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": each.call_id, "output": each.text} for each in results.results
        ]
