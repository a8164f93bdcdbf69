"""The least that any client must do to resume a turn: requests to the runtime, and no storage."""

import shutil
import time
import uuid
from contextlib import closing, contextmanager

from benchmarks.agents import bench, coder
from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.events import ToolResult
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.copilot.protocol import ANSWER_PERMISSION
from sdk_bridge.copilot.runtime import Runtime
from tests.support import clis

from ..model import PATIENCE_SECONDS, prompt_for


class Bare:
    def __init__(self, runtime, model):
        self._runtime, self._model, self.pids = runtime, model, [runtime.process.pid]
        tools = tuple(ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in bench.tools)
        config = SessionConfig(model=bench.model, instructions=bench.instructions, provider=model.provider, tools=tools)
        self._config = config.wire()

    def resume_restored(self, parked, journal):
        """Seconds from having the journal in memory to the model's next request."""
        (request_id,) = Journal(journal).requests
        folder, inbox = self._runtime.sessions_folder / parked.session, self._runtime.subscribe(parked.session)
        began = time.monotonic()
        folder.mkdir(parents=True)
        (folder / "events.jsonl").write_bytes(journal)
        self._call("session.resume", parked.session, continuePendingWork=True, **self._config)
        seconds = self._answer(parked.session, inbox, request_id, parked.key) - began
        shutil.rmtree(folder)
        return seconds

    def park(self):
        prompt, key = prompt_for("build")
        inbox = self._runtime.subscribe(key)
        self._call("session.create", key, **self._config)
        self._call("session.send", key, prompt=prompt)
        return key, inbox, _wait_for(inbox, "external_tool.requested")["requestId"], key

    def resume_loaded(self, parked):
        began = time.monotonic()
        return self._answer(*parked) - began

    def follow(self, plan, agent, folder):
        """Run a whole turn that takes the model's plan, and approve each built-in tool at once."""
        inbox = self._runtime.subscribe(session := str(uuid.uuid4()))
        builtin = {"workingDirectory": str(folder), "availableTools": list(coder.builtin_tools), "tools": []}
        self._call("session.create", session, **self._config | builtin)
        self._call("session.send", session, prompt="Go on.")
        for _ in plan.steps:
            request_id = _wait_for(inbox, "permission.requested")["requestId"]
            self._call(ANSWER_PERMISSION, session, requestId=request_id, result={"kind": "approve-once"})
        _wait_for(inbox, "session.idle")
        self._call("session.detach", session)
        self._runtime.unsubscribe(session)

    def _answer(self, session, inbox, request_id, key):
        result = ToolResult(f"built {key}").wire()
        self._call("session.tools.handlePendingToolCall", session, requestId=request_id, result=result)
        heard_at = self._model.heard_at(key)
        assert _wait_for(inbox, "assistant.message")["content"] == f"built {key}"
        _wait_for(inbox, "session.idle")
        self._call("session.detach", session)
        self._runtime.unsubscribe(session)
        return heard_at

    def _call(self, method, session, **parameters):
        return self._runtime.request(method, {"sessionId": session, **parameters})


def _wait_for(inbox, kind):
    while (event := inbox.get(timeout=PATIENCE_SECONDS)["params"]["event"])["type"] != kind:
        pass
    return event["data"]


@contextmanager
def bare_client(model, version=clis.CURRENT):
    with closing(Runtime(clis.cli(version))) as runtime:
        yield Bare(runtime, model)
