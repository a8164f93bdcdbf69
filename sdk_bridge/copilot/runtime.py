"""A running Copilot CLI, shared by the sessions that are loaded in it."""

import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from .errors import RequestTimeout, RpcError, RuntimeGone
from .framing import Message
from .inference import CHUNK, START, IncomingRequests
from .process import Process
from .protocol import negotiate
from .requests import RPC_REQUESTS
from .rpc import METHOD_NOT_FOUND, RpcConnection

LOADS_AT_ONCE = 8  # more concurrent loads would only slow each other, until one timed out

BeforeUse = Callable[[Message], Message | None]  # answers the `preToolUse` hook


class Runtime:
    """A Copilot CLI process and the connection to it. Making one starts the CLI and performs the handshake.

    Without a `github_token` it runs offline, unless `online` is set. With `gateway`, it hands over the model requests
    of all its sessions, if this CLI can.
    """

    def __init__(
        self, executable: Path, *, github_token: str = "", online: bool = False, gateway: bool = False
    ) -> None:
        self._model_requests = IncomingRequests()
        self._inboxes: dict[str, SimpleQueue[Message]] = {}
        self._before_use: dict[str, BeforeUse] = {}
        self.loading = threading.Semaphore(LOADS_AT_ONCE)
        self.process = Process(executable, github_token, online)
        self.sessions_folder = self.process.sessions_folder
        self.connection = RpcConnection(self.process.stdout, self.process.stdin, self._route)
        try:
            self.protocol = negotiate(self.connection)
            self.has_gateway = gateway and self._take_model_requests()
        except BaseException as error:
            stderr_tail = self.process.stderr_tail()
            self.close()
            if isinstance(error, RuntimeGone):
                raise RuntimeGone(f"{executable} did not start. {error} {stderr_tail}".strip()) from None
            raise

    @property
    def alive(self) -> bool:
        return self.connection.closed_because is None and self.process.intact

    @property
    def sessions(self) -> list[str]:
        """The ids of the loaded sessions."""
        return list(self._inboxes)

    def raise_if_gone(self) -> None:
        if not self.alive:
            reason = self.connection.closed_because or "The Copilot runtime exited, or lost its state folder."
            raise RuntimeGone(f"{reason} {self.process.stderr_tail()}".strip())

    def request(self, method: str, params: Message) -> Any:
        try:
            return self.connection.request(method, params)
        except RequestTimeout:
            self.close()  # after a timeout, the runtime's state is unknown
            raise

    def subscribe(self, session_id: str, before_use: BeforeUse = lambda hook: None) -> SimpleQueue[Message]:
        self._before_use[session_id] = before_use
        self._inboxes[session_id] = SimpleQueue()
        return self._inboxes[session_id]

    def unsubscribe(self, session_id: str) -> None:
        self._inboxes.pop(session_id, None)
        self._before_use.pop(session_id, None)

    def close(self) -> None:
        self.connection.close()
        self.process.stop()

    def _take_model_requests(self) -> bool:
        try:
            self.connection.request("llmInference.setProvider", {})
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            return False
        return True

    def _route(self, message: Message) -> None:
        inbox = self._inboxes.get((message.get("params") or {}).get("sessionId", ""))
        if message["method"] in (START, CHUNK):
            self._model_requests.receive(message, inbox, self.connection)
        elif inbox and (message["method"] == "session.event" or message["method"] in RPC_REQUESTS):
            inbox.put(message)
        elif message["method"] == "hooks.invoke":
            if message["params"].get("hookType") == "preToolUse":  # its check may block, and the reader thread must not
                threading.Thread(target=self._answer_before_use, args=(message,), daemon=True).start()
            else:
                self.connection.respond(message["id"], {})
        elif "id" in message:
            self.connection.refuse(message)

    def _answer_before_use(self, hook: Message) -> None:
        output: Message | None = {"permissionDecision": "deny", "permissionDecisionReason": "It could not be checked."}
        try:
            if before_use := self._before_use.get(hook["params"]["sessionId"]):
                output = before_use(hook["params"]["input"])
        finally:
            self.connection.respond(hook["id"], {"output": output})
