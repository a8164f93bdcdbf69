"""The requests that change a watched session. None loads it, and each raises `NotLoaded` if it is not loaded."""

from sdk_bridge.copilot.events import Decision, PermissionRequest, ToolRequest, ToolResult
from sdk_bridge.copilot.protocol import ANSWER_PERMISSION, ANSWER_TOOL

from .events import permission_request, tool_request
from .link import Link

LIST_TOOLS, LIST_PERMISSIONS = "session.tools.listPendingRequests", "session.permissions.pendingRequests"
SAVE = "sessions.save"


class Controls:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.can_answer = link.has(ANSWER_TOOL) and link.has(ANSWER_PERMISSION)
        self._optional = set(filter(link.has, (LIST_TOOLS, LIST_PERMISSIONS, SAVE)))

    def send_prompt(self, session_id: str, prompt: str) -> str:
        """Send a prompt to a session, and return the message's id."""
        return self._link.ask("session.send", lambda sent: str(sent["messageId"]), sessionId=session_id, prompt=prompt)

    def abort(self, session_id: str) -> None:
        self._link.ask("session.abort", bool, sessionId=session_id)

    def answer(self, session_id: str, request_id: str, answer: ToolResult | Decision) -> bool:
        """Answer a tool or permission request. Return False if the request is no longer open."""
        method, result = self._link.protocol.answer_method(answer), self._link.protocol.wire(answer)
        params = {"sessionId": session_id, "requestId": request_id, "result": result}
        return self._link.ask(method, lambda reply: bool(reply["success"]), **params)

    def open_tool_requests(self, session_id: str) -> list[ToolRequest] | None:
        """Return a session's open tool requests, or None if this CLI cannot list them."""
        if LIST_TOOLS not in self._optional:
            return None
        return self._link.ask(LIST_TOOLS, lambda reply: list(map(tool_request, reply["items"])), sessionId=session_id)

    def open_permission_requests(self, session_id: str) -> list[PermissionRequest]:
        if LIST_PERMISSIONS not in self._optional:
            return []
        return self._link.ask(
            LIST_PERMISSIONS,
            lambda reply: [permission_request(str(each["requestId"]), each["request"]) for each in reply["items"]],
            sessionId=session_id,
        )

    def save(self, session_id: str) -> None:
        """Have the journal written now, so that a crash of the server cannot take back a request."""
        if SAVE in self._optional:
            self._link.ask(SAVE, bool, sessionId=session_id)
