"""The open tool and permission requests of a loaded session, whether they arrive as events or as RPC requests."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .config import SessionConfig
from .errors import TurnError
from .events import (
    Answer,
    Decision,
    Event,
    PermissionRequest,
    Request,
    ToolRequest,
    ToolResult,
    broadcast_request,
)
from .framing import Message
from .journal import Journal
from .protocol import Protocol
from .rpc import RpcConnection

RPC_REQUESTS: dict[str, type[Request]] = {"tool.call": ToolRequest, "permission.request": PermissionRequest}


class OpenRequests:
    def __init__(
        self,
        protocol: Protocol,
        connection: RpcConnection,
        call: Callable[..., Any],
        config: SessionConfig,
        journal: Journal,
    ) -> None:
        self._protocol, self._connection, self._call = protocol, connection, call
        self._config, self._journal = config, journal
        self._restored = set(journal.requests)
        self._received: dict[str, Request] = {}
        self._answered: set[str] = set()
        self._starts: dict[str, str] = {}
        self._rpc_ids: defaultdict[tuple[type[Request], str], list[object]] = defaultdict(list)

    def waiting(self) -> dict[str, Request]:
        """Return this client's unanswered requests, by id. One for an undeclared tool belongs to another client."""
        requests = self._journal.requests if self._protocol.restores_calls else self._received
        return {
            request.id: request
            for request in requests.values()
            if request.id not in self._answered and self._is_ours(request)
        }

    def receive_event(self, event: Event) -> None:
        if event.type == "tool.execution_start":
            self._starts[event.data["toolCallId"]] = event.id
        elif self._protocol.broadcasts and (request := broadcast_request(event)):
            self._received[request.id] = request

    def receive_rpc(self, message: Message) -> None:
        """Take in a request that arrived by RPC, as in protocol 2. If it is broadcast too, both get the same answer."""
        kind, params = RPC_REQUESTS[message["method"]], message["params"]
        tool_call_id = kind.parse("", params).tool_call_id
        request = kind.parse(self._name(kind, tool_call_id), params)
        if isinstance(request, PermissionRequest) and request.kind == "custom-tool":
            # Protocol 2 ignores `skipPermission`. Approve, since the client checks approvals for its own tools.
            self._connection.respond(message["id"], {"result": self._protocol.wire(Decision(approved=True))})
        elif isinstance(request, ToolRequest) and not self._is_ours(request):
            refusal = ToolResult(f"This client has no tool named {request.name}.", ok=False)
            self._connection.respond(message["id"], {"result": self._protocol.wire(refusal)})
        else:
            self._rpc_ids[kind, tool_call_id].append(message["id"])
            if not self._protocol.broadcasts:
                self._received[request.id] = request

    def answer(self, request: Request, answer: Answer) -> None:
        result = self._protocol.wire(answer)
        self._answered.add(request.id)
        self._received.pop(request.id, None)
        for rpc_id in self._rpc_ids.pop((type(request), request.tool_call_id), []):
            self._connection.respond(rpc_id, {"result": result})
        if not self._protocol.broadcasts:
            return
        method = self._protocol.answer_method(answer)
        if not self._call(method, requestId=request.id, result=result).get("success"):
            raise TurnError(f"The Copilot runtime no longer waits for request {request.id}.", transient=True)

    def _name(self, kind: type[Request], tool_call_id: str) -> str:
        """Make up a request id from the id of the call's start event.

        Protocol 2 has no request ids, and models reuse their call ids.
        """
        name = self._starts.get(tool_call_id, tool_call_id)
        while kind is PermissionRequest and name in self._answered:  # one call may ask several times
            name += "+"
        return name

    def _is_ours(self, request: Request) -> bool:
        if isinstance(request, ToolRequest):
            return self._config.declares(request.name) or request.id in self._restored
        return True
