"""The handshake, and every difference between versions of the runtime."""

import re
from contextlib import suppress
from dataclasses import dataclass

from .errors import ProtocolMismatch, RpcError
from .events import NO_REASON, Answer, Decision, ToolResult
from .framing import Message
from .rpc import METHOD_NOT_FOUND, RpcConnection

MIN_PROTOCOL = 2
MAX_PROTOCOL = 3
ANSWER_TOOL = "session.tools.handlePendingToolCall"
ANSWER_PERMISSION = "session.permissions.handlePendingPermissionRequest"
START_SECONDS = 90.0  # on its first start the CLI unpacks 235 MB


@dataclass(frozen=True)
class Protocol:
    """The negotiated protocol version and CLI version, and the features that follow from them.

    The protocol version alone says neither which words the runtime accepts nor whether it can restore calls.
    """

    version: int
    cli_version: str

    @property
    def broadcasts(self) -> bool:
        """Whether tool and permission requests arrive as events. Otherwise they are JSON-RPC requests."""
        return self.version >= 3

    @property
    def restores_calls(self) -> bool:
        """Whether the runtime can save a pending call, and accept its answer after a restart."""
        return self._since(1, 0, 55)

    @property
    def has_sandbox(self) -> bool:
        """Whether the runtime obeys a sandbox policy for commands, and loads skills only from the given folders."""
        return self._since(1, 0, 102)

    @property
    def unload_method(self) -> str:
        return "session.detach" if self._since(1, 0, 83) else "session.destroy"

    def wire(self, answer: Answer) -> Message:
        return answer.wire() if isinstance(answer, ToolResult) else self.permission_result(answer)

    def answer_method(self, answer: Answer) -> str:
        """Return the RPC method that answers a request that arrived as an event."""
        return ANSWER_TOOL if isinstance(answer, ToolResult) else ANSWER_PERMISSION

    def permission_result(self, decision: Decision) -> Message:
        """Return a permission decision in the words of this CLI version.

        The runtime also answers `success: true` to another version's words, and then does not obey them.
        """
        allow, deny = ("approved", "denied-interactively-by-user")
        if self._since(1, 0, 36):
            allow, deny = ("approve-once", "reject")
        # Without feedback, a denial ends the turn and the model never reads it.
        return {"kind": allow} if decision.approved else {"kind": deny, "feedback": decision.reason or NO_REASON}

    def _since(self, *release: int) -> bool:
        """Whether the CLI speaks protocol 3 and is at least this release. One with no version counts as recent."""
        numbers = tuple(int(number) for number in re.findall(r"\d+", self.cli_version)[:3])
        return self.broadcasts and (not numbers or numbers >= release)


def negotiate(connection: RpcConnection, token: str = "", seconds: float = START_SECONDS) -> Protocol:
    """Perform the handshake, and return the runtime's protocol. Raises `ProtocolMismatch`.

    `token` is the connection token of a headless server. CLIs that have no `connect` method take none.
    """
    try:
        hello = connection.request("connect", {"token": token} if token else {}, seconds) or {}
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        hello = connection.request("ping", {}, seconds) or {}
    cli_version = str(hello.get("version") or _status(connection, seconds).get("version") or "")
    reported = hello.get("protocolVersion")
    if type(reported) is not int or not MIN_PROTOCOL <= reported <= MAX_PROTOCOL:
        raise ProtocolMismatch(MIN_PROTOCOL, MAX_PROTOCOL, reported, cli_version)
    return Protocol(reported, cli_version)


def _status(connection: RpcConnection, seconds: float) -> Message:
    with suppress(RpcError):
        return connection.request("status.get", {}, seconds) or {}
    return {}
