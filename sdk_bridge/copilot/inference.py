"""Receiving and answering the model requests that the runtime hands over by RPC instead of sending them itself."""

import json
import time
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.providers.history import Call, CallResult, Entry, File, Prompt, Reply, Request, Results, ToolSpec

from .framing import Message
from .rpc import RpcConnection

START, CHUNK = "llmInference.httpRequestStart", "llmInference.httpRequestChunk"
MODEL_REQUEST = "model request"  # the method of the internal message that takes a whole request to its session
# The runtime takes a reply with no visible text for an error, so such a reply ends with this zero-width space.
BLANK = "\u200b"
KEEP_ALIVE_SECONDS = 10.0


class IncomingRequests:
    """Reassembles each model request from its chunks, which name no session. Runs on the connection's reader thread."""

    def __init__(self) -> None:
        self._partial: dict[str, tuple[SimpleQueue[Message], list[str]]] = {}

    def receive(self, message: Message, inbox: SimpleQueue[Message] | None, connection: RpcConnection) -> None:
        params = message["params"]
        request_id = params["requestId"]
        if message["method"] == START and not inbox:
            return connection.refuse(message)
        connection.respond(message["id"], {})
        if message["method"] == START and inbox:
            self._partial[request_id] = inbox, []
        elif params.get("cancel"):
            self._partial.pop(request_id, None)
        elif request_id in self._partial:
            self._partial[request_id][1].append(params.get("data") or "")
            if params.get("end"):
                inbox, chunks = self._partial.pop(request_id)
                inbox.put({"method": MODEL_REQUEST, "params": {"requestId": request_id, "body": "".join(chunks)}})
        return None


@dataclass
class PendingRequest:
    """A chat-completions request that the runtime waits on, and the stream that answers it."""

    connection: RpcConnection
    id: str
    request: Request
    _sent_at: float = field(default_factory=time.monotonic)
    _has_started: bool = False

    def keep_alive(self) -> None:
        if time.monotonic() - self._sent_at > KEEP_ALIVE_SECONDS:
            self._send(": waiting\n\n")

    def finish(self, reply: Reply) -> None:
        """Send the runtime the whole reply at once, since only a finished reply shows which text is the answer."""
        calls = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for index, call in enumerate(reply.calls)
        ]
        text = reply.text + ("" if calls or reply.text.strip() else BLANK)
        last = _event({"content": text, **({"tool_calls": calls} if calls else {})}, "tool_calls" if calls else "stop")
        self._send(f"{last}data: [DONE]\n\n", end=True)

    def _send(self, data: str, *, end: bool = False) -> None:
        if not self._has_started:
            self._has_started = True
            head = {"requestId": self.id, "status": 200, "headers": {"content-type": ["text/event-stream"]}}
            self.connection.request("llmInference.httpResponseStart", head)
        self._sent_at = time.monotonic()
        self.connection.request("llmInference.httpResponseChunk", {"requestId": self.id, "data": data, "end": end})


def parse_request(body: str) -> Request:
    """Parse the runtime's chat-completions body into a `Request`.

    Only what a model reads is taken, so none of the runtime's private fields can reach a provider.
    """
    fields = json.loads(body)
    instructions: list[str] = []
    history: list[Entry] = []
    for message in fields["messages"]:
        text, images = _content(message.get("content") or "")
        match message["role"]:
            case "system" | "developer":
                instructions.append(text)
            case "assistant":
                calls = ((call["id"], call["function"]) for call in message.get("tool_calls") or [])
                parsed = tuple(Call(id_, function["name"], function["arguments"]) for id_, function in calls)
                history.append(Reply(without_blank(text), parsed))
            case "tool":
                earlier = history.pop() if isinstance(history[-1], Results) else None
                others = earlier.results if isinstance(earlier, Results) else ()
                history.append(Results((*others, CallResult(message["tool_call_id"], text))))
            case _:
                history.append(Prompt(text, images))
    functions = (tool["function"] for tool in fields.get("tools") or [])
    tools = tuple(ToolSpec(each["name"], each.get("description", ""), each["parameters"]) for each in functions)
    return Request("\n\n".join(instructions), history, tools)


def without_blank(text: str) -> str:
    shorter = text.removesuffix(BLANK)
    return text if shorter.strip() else shorter


def _content(content: str | list[Any]) -> tuple[str, tuple[File, ...]]:
    if isinstance(content, str):
        return content, ()
    images = tuple(File.at(part["image_url"]["url"]) for part in content if "image_url" in part)
    return "".join(part.get("text", "") for part in content), images


def _event(delta: Message, finish_reason: str) -> str:
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}
    chunk = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": "", "choices": [choice]}
    return f"data: {jsontext.well_formed(json.dumps(chunk, ensure_ascii=False))}\n\n"
