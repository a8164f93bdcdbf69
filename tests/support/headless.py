"""A real headless Copilot server on loopback, and the programs that own its sessions."""

import asyncio
import json
import logging
import os
import socket
import threading
import uuid
from concurrent.futures import Future

from sdk_bridge.copilot.download import cache_folder
from sdk_bridge.copilot.process import OFFLINE
from sdk_bridge.copilot.rpc import RpcConnection

from . import clis
from .servers import Service
from .waiting import eventually

TOKEN = "the-token-of-a-headless-server"
ANY_OBJECT = {"type": "object", "additionalProperties": True}


class Headless(Service):
    """Its sessions outlive a restart."""

    def __init__(self, version=clis.CURRENT, token=TOKEN):
        super().__init__()
        self.version, self.token, self.address = version, token, f"127.0.0.1:{self.port}"
        (home := cache_folder() / "home").mkdir(exist_ok=True)
        self.state = self.folder / ".copilot"
        environment = {
            **OFFLINE,
            **({"COPILOT_CONNECTION_TOKEN": token} if token else {}),
            **dict.fromkeys(["XDG_STATE_HOME", "XDG_CONFIG_HOME", "TMPDIR"], str(self.folder)),
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "COPILOT_HOME": str(self.state),
            "COPILOT_DISABLE_KEYTAR": "1",
        }
        self.options = {"env": environment}

    def command(self):
        return [clis.cli(self.version), "--headless", "--no-auto-update", "--no-auto-login", "--port", str(self.port)]

    def restart(self):
        self.stop()
        self.start()

    def journal(self, session_id):
        return self.state / "session-state" / session_id / "events.jsonl"

    def written(self, session_id):
        return self.journal(session_id).read_text() if self.journal(session_id).exists() else ""

    def wait_until_written(self, session_id, text):
        eventually(lambda: text in self.written(session_id))

    def lengthen(self, session_id, turns):
        """Repeats the first turn of a session that is not loaded."""
        start, *events = [json.loads(line) for line in self.journal(session_id).read_text().splitlines()]
        turn = [event for event in events if event["type"].startswith(("user.", "assistant."))]
        lines = [start]
        for event in turn * turns:
            lines.append({**event, "id": str(uuid.uuid4()), "parentId": lines[-1]["id"]})
        self.journal(session_id).write_text("".join(json.dumps(line) + "\n" for line in lines))


class Owner:
    """A program on the official SDK, which knows nothing of Layover.

    `look` runs at once. `guarded` and `bash` ask first. `refund` has no handler.
    A call with `held` waits for `release`.
    `permit` says how it answers: True, False, or None to leave the request open.
    """

    def __init__(self, server, model):
        import copilot  # it takes over a second

        logging.getLogger("copilot").setLevel(logging.CRITICAL)  # it logs each method that it tries in vain
        self.sdk, self.server, self.model = copilot, server, model
        self.permit, self.events, self.starts = True, [], []
        self.release = threading.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.connect()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()
        self.do(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def connect(self):
        connection = self.sdk.RuntimeConnection.for_uri(self.server.address, connection_token=self.server.token or None)
        self.client = self.sdk.CopilotClient(connection=connection)
        self.do(self.client.start())

    def drop(self):
        self.do(self.client.force_stop())

    def begin(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def do(self, coroutine):
        return self.begin(coroutine).result(60)

    def create(self, **more):
        return self.do(self.client.create_session(**self._config() | more))

    def resume(self, session_id, **more):
        return self.do(self.client.resume_session(session_id, **self._config() | more))

    def answer_restored(self, session):
        """The runtime does not ask again for the calls that a session had when it was resumed."""
        request = self.client._client.request
        for each in self.do(request("session.tools.listPendingRequests", {"sessionId": session.session_id}))["items"]:
            if each["toolName"] in ("look", "guarded"):
                answer = {"requestId": each["requestId"], "result": f"<{each['arguments']['value']}>"}
                self.do(request("session.tools.handlePendingToolCall", {"sessionId": session.session_id, **answer}))

    def ask(self, session, *steps, prompt=""):
        """A future of the turn's last message."""
        return self.begin(session.send_and_wait(self.model.script(*steps, prompt=prompt), timeout=120))

    def run(self, session, *steps, prompt=""):
        return self.ask(session, *steps, prompt=prompt).result(120)

    def _config(self):
        tools = [
            self.sdk.Tool("look", "-", self._handle, ANY_OBJECT, skip_permission=True),
            self.sdk.Tool("guarded", "-", self._handle, ANY_OBJECT),
            self.sdk.Tool("refund", "-", None, ANY_OBJECT, skip_permission=True),
            self.sdk.Tool("charge", "-", None, ANY_OBJECT, skip_permission=True),
        ]
        return {
            "model": "scripted",
            "provider": {"type": "openai", "base_url": self.model.url},
            "tools": tools,
            "available_tools": [*(tool.name for tool in tools), "bash", "task"],
            "system_message": {"mode": "replace", "content": "Help."},
            "working_directory": str(self.server.folder),
            "on_permission_request": self._decide,
            "on_event": self.events.append,
        }

    async def _handle(self, invocation):
        self.starts.append(arguments := invocation.arguments)
        await asyncio.sleep(arguments.get("seconds", 0))
        while arguments.get("held") and not self.release.is_set():
            await asyncio.sleep(0.02)
        outcome = "failure" if arguments.get("fail") else "success"
        return self.sdk.ToolResult(text_result_for_llm=f"<{arguments.get('value')}>", result_type=outcome)

    def _decide(self, request, invocation):
        from copilot.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject
        from copilot.session import PermissionNoResult

        if self.permit is None:
            return PermissionNoResult()
        return PermissionDecisionApproveOnce() if self.permit else PermissionDecisionReject(feedback="Not today.")


async def _cancel_other_tasks():
    for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class OldOwner:
    """An owner on protocol 2, which the official SDK no longer speaks. It approves all, and `look` answers."""

    def __init__(self, server, model):
        self.model, self._idle = model, {}
        self._socket = socket.create_connection(("127.0.0.1", server.port))
        self.connection = RpcConnection(self._socket.makefile("rb"), self._socket.makefile("wb"), self._receive)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.connection.close()
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def create(self):
        return self.connection.request("session.create", self._config())["sessionId"]

    def resume(self, session_id):
        self.connection.request("session.resume", {"sessionId": session_id, **self._config()})

    def _config(self):
        tools = [{"name": name, "description": "-", "parameters": ANY_OBJECT} for name in ("look", "refund")]
        config = {"model": "scripted", "provider": {"type": "openai", "baseUrl": self.model.url}, "tools": tools}
        return config | {"availableTools": ["look", "refund"], "requestPermission": True}

    def ask(self, session_id, *steps, prompt=""):
        self._idle[session_id] = idle = Future()
        prompt = self.model.script(*steps, prompt=prompt)
        self.connection.request("session.send", {"sessionId": session_id, "prompt": prompt})
        return idle

    def run(self, session_id, *steps, prompt=""):
        self.ask(session_id, *steps, prompt=prompt).result(60)

    def _receive(self, message):
        params = message["params"]
        if message["method"] == "permission.request":
            self.connection.respond(message["id"], {"result": {"kind": "approved"}})
        elif message["method"] == "tool.call" and params["toolName"] == "look":
            result = {"textResultForLlm": f"<{params['arguments']['value']}>", "resultType": "success"}
            self.connection.respond(message["id"], {"result": result})
        elif params.get("event", {}).get("type") == "session.idle" and params["sessionId"] in self._idle:
            self._idle.pop(params["sessionId"]).set_result(None)
