"""A third party's service for the demo to watch: a headless server, and a client program with a session on it."""

import secrets
import socket
import time

from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.errors import RuntimeGone
from sdk_bridge.copilot.process import Process
from sdk_bridge.copilot.protocol import START_SECONDS
from sdk_bridge.copilot.watch.link import Link
from sdk_bridge.testing import call
from sessions_app.agents import CopilotServer, tool
from sessions_app.origins.copilot.supervisor import executable

from .agents import model, report

CLEAN_UP = model.script(
    call("delete_branch", name="old-checkout"), report, prompt="The old checkout has been merged. Delete its branch."
)


@tool
def delete_branch(name: str) -> str:
    """Delete a git branch."""
    return f"Deleted the branch {name}."


class Service:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port, token = probe.getsockname()[1], secrets.token_urlsafe()
        address = f"127.0.0.1:{port}"
        self.declaration = CopilotServer("devtools", address=address, token=token, steer=True, tools=[delete_branch])
        self._process = Process(executable(), "", online=False, port=port, token=token)
        give_up = time.monotonic() + START_SECONDS
        while not _is_listening(port):
            if not self._process.intact or time.monotonic() > give_up:
                raise RuntimeGone(f"The demo's Copilot server did not start. {self._process.stderr_tail()}")
            time.sleep(0.02)

    def ask(self, prompt: str) -> str:
        """Start a session with this prompt, and return its id.

        This acts as a client program that leaves permissions and the tool's calls to other clients.
        """
        self._link = Link(self.declaration.address, self.declaration.token, 30, lambda notification: None)
        tools = (ToolSpec("delete_branch", delete_branch.description, delete_branch.arguments.schema),)
        config = SessionConfig(model="scripted", instructions="Tidy up.", provider=model.provider, tools=tools).wire()
        config["tools"][0]["skipPermission"] = False
        session_id = self._link.ask("session.create", lambda created: str(created["sessionId"]), **config)
        self._link.ask("session.send", bool, sessionId=session_id, prompt=prompt)
        return session_id


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
