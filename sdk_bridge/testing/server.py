"""An OpenAI-compatible chat-completions server on loopback that answers from scripts."""

import json
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from sdk_bridge.copilot.config import Provider

from .script import Fail, ModelRequest, Slow, Step, ToolCall

UNSCRIPTED = "I am a scripted model, and I have no script for this prompt."


class ScriptedModel:
    """Picks each step from the conversation that it is sent, so a repeated request gets the same step."""

    def __init__(self, default: Step = UNSCRIPTED) -> None:
        self.default = default
        self.requests: list[ModelRequest] = []
        self._scripts: dict[str, tuple[Step, ...]] = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.provider = Provider(base_url=self.url)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps: Step, prompt: str = "") -> str:
        """Answer a prompt with these steps, one for each model request, then with "Done.".

        A step is a text, a tool call, a list of parallel calls, `Fail`, `Slow`, or a function from
        the request to a step. Returns the prompt, which is made up if none is given.
        """
        prompt = prompt or f"Follow script {uuid.uuid4().hex}."
        self._scripts[prompt] = steps
        return prompt

    def requests_for(self, prompt: str) -> list[ModelRequest]:
        return [request for request in self.requests if prompt in request.text]

    def step_for(self, request: ModelRequest) -> Step:
        taken = 0
        for role, text in reversed(request.messages):
            taken += role == "assistant"
            if role == "user" and (matches := [prompt for prompt in list(self._scripts) if prompt in text]):
                steps = self._scripts[max(matches, key=len)]
                return steps[taken] if taken < len(steps) else "Done."
        return self.default


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # a runtime may abort, or be killed, at any time
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ModelRequest(json.loads(body), headers, time.monotonic())
        self.server.model.requests.append(request)
        self._answer(request, self.server.model.step_for(request))

    def _answer(self, request: ModelRequest, step: Step) -> None:
        match step:
            case str():
                self._complete(request, {"content": step}, "stop")
            case ToolCall():
                self._answer(request, [step])
            case list():
                self._complete(request, {"tool_calls": [_wire(*item) for item in enumerate(step)]}, "tool_calls")
            case Fail():
                self._send(step.status, "application/json", json.dumps({"error": {"message": step.message}}))
            case Slow():
                time.sleep(step.seconds)
                self._answer(request, step.then)
            case _:
                self._answer(request, step(request))

    def _complete(self, request: ModelRequest, fields: dict[str, Any], finish: str) -> None:
        message = {"role": "assistant", "content": None, **fields}
        read, written = len(request.text) // 4 + 1, len(json.dumps(fields)) // 4  # about 4 characters a token
        streaming = request.body.get("stream")
        reply = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if streaming else "chat.completion",
            "created": int(time.time()),
            "model": request.body["model"],
            "choices": [{"index": 0, "delta" if streaming else "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
        if streaming:
            self._send(200, "text/event-stream", f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n")
        else:
            self._send(200, "application/json", json.dumps(reply))

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)


def _wire(index: int, tool_call: ToolCall) -> dict[str, Any]:
    return {
        "index": index,
        "id": tool_call.id or f"call_{uuid.uuid4().hex[:16]}",
        "type": "function",
        "function": {"name": tool_call.name, "arguments": json.dumps(tool_call.arguments)},
    }
