"""A fake model server on loopback that answers from scripts, on chat completions, Responses and Anthropic's API."""

import json
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from sdk_bridge.providers.provider import Provider

from .script import Comment, Fail, ModelRequest, Slow, Step, Stop, Think, ToolCall, Typing
from .streams import ScriptedReply, error_body, stream, whole_completion
from .strict import ALWAYS_REASONS, Strictness

HAS_TEXT = re.compile(rb'"content": "|text.delta')
UNSCRIPTED = "I am a scripted model, and I have no script for this prompt."


class ScriptedModel:
    """A fake model provider that answers from scripts.

    It picks each step from the conversation that it is sent, so a repeated request gets the same step.

    strict: refuse what real providers refuse.
    window: refuse a request of more tokens than this, counted as 4 bytes of its body each.
    """

    def __init__(self, default: Step = UNSCRIPTED, *, strict: bool = False, window: int | None = None) -> None:
        self.default, self.strict, self.window = default, strict, window
        self.strictness = Strictness()
        self.requests: list[ModelRequest] = []
        self.billed: list[tuple[int, int]] = []  # the tokens read and written, for each reply
        self.refusals: list[str] = []  # the messages with which `strict` or `window` refused requests
        self._scripts: dict[str, tuple[Step, ...]] = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.provider = Provider(base_url=self.url)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps: Step, prompt: str = "") -> str:
        """Answer a prompt with these steps, one for each model request, then with "Done.".

        A step is a text, a tool call, a list of calls with any text, `Fail`, `Slow`, `Stop`, `Think`, `Typing`,
        or a function from the request to a step. Returns the prompt, which is made up if none is given.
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
                steps = self._scripts[max(matches, key=lambda prompt: (len(prompt), text.rfind(prompt)))]
                return steps[taken] if taken < len(steps) else "Done."
        return self.default

    def refusal(self, request: ModelRequest) -> Fail | None:
        tokens = int(request.headers["content-length"]) // 4
        if self.window and tokens > self.window:
            message = f"This model's maximum context length is {self.window} tokens. However, you sent {tokens}."
        elif self.strict and (objections := self.strictness.objections(request)):
            message = objections[0]
        else:
            return None
        self.refusals.append(message)
        return Fail(400, message)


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
        with suppress(ConnectionError):  # a client may abort, or be killed, at any time
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, model = ModelRequest(json.loads(body), headers, time.monotonic(), self.path), self.server.model
        model.requests.append(request)
        step = model.refusal(request) or model.step_for(request)
        self._answer(
            ScriptedReply(request), Think("Let me see.", step) if ALWAYS_REASONS.search(request.body["model"]) else step
        )

    def _answer(self, reply: ScriptedReply, step: Step) -> None:
        match step:
            case str() | ToolCall():
                self._answer(reply, [step])
            case [*parts]:
                calls = [_with_id(part) for part in parts if isinstance(part, ToolCall)]
                self._complete(
                    replace(reply, text="".join(part for part in parts if isinstance(part, str)), calls=calls)
                )
            case Think():
                self._answer(replace(reply, reasoning=step.reasoning, signature=f"sig{uuid.uuid4().hex}"), step.then)
            case Comment():
                self._answer(replace(reply, commentary=(*reply.commentary, step.text)), step.then)
            case Typing():
                self._answer(replace(reply, pause=step.seconds), step.then)
            case Stop():
                self._answer(replace(reply, stop=step.reason), step.then)
            case Fail():
                wait = 1 if step.retry_after is None and step.status == 429 else step.retry_after
                self._send(step.status, "application/json", json.dumps(error_body(reply.request, step)), wait)
            case Slow():
                time.sleep(step.seconds)
                self._answer(reply, step.then)
            case _ if callable(step):
                self._answer(reply, step(reply.request))

    def _complete(self, reply: ScriptedReply) -> None:
        self.server.model.strictness.remember(reply)
        self.server.model.billed.append(reply.tokens)
        if reply.request.body.get("stream"):
            self._send(200, "text/event-stream", stream(reply), pause=reply.pause)
        else:
            self._send(200, "application/json", whole_completion(reply))

    def _send(
        self, status: int, content_type: str, text: str, retry_after: float | None = None, pause: float = 0
    ) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if retry_after is not None:
            self.send_header("Retry-After", f"{retry_after:g}")
        self.end_headers()
        for event in re.split(rb"(?<=\n\n)", body) if pause else [body]:
            time.sleep(pause if HAS_TEXT.search(event) else 0)
            self.wfile.write(event)


def _with_id(call: ToolCall) -> ToolCall:
    return replace(call, id=f"call_{uuid.uuid4().hex[:16]}" if call.id is None else call.id)
