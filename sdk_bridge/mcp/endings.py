"""Classifying an MCP call that ended in an error, by whether its tool may have run. No I/O.

The `mcp` package raises one type of error for the server's own answers, for a proxy's, and for those that it makes up.
So a call counts as refused only on positive evidence, and whatever is not recognised here may have taken effect.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError


class CallEnding(Enum):
    NOT_SENT = auto()  # so it is safe to retry
    REFUSED = auto()  # the tool did not run
    UNREADABLE = auto()  # the tool ran, and its result is lost
    FAULT = auto()  # the server's own error, from any point in the tool's run
    LOST = auto()  # no answer came from the server


@dataclass
class Exchange:
    """The responses seen so far for one call, which may take several requests."""

    http_status: int = 0  # of the answer to its latest `tools/call`
    answer: dict[str, Any] | None = None  # the latest, as it was sent. With one, the server has begun the work.


BY_CODE = {
    types.METHOD_NOT_FOUND: CallEnding.REFUSED,
    types.INVALID_PARAMS: CallEnding.REFUSED,
    types.HEADER_MISMATCH: CallEnding.REFUSED,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY: CallEnding.REFUSED,
    types.UNSUPPORTED_PROTOCOL_VERSION: CallEnding.REFUSED,
    types.URL_ELICITATION_REQUIRED: CallEnding.REFUSED,
    types.INTERNAL_ERROR: CallEnding.FAULT,
    # These two name a bad request, but the SDKs also use them for trouble in the middle of a tool.
    types.INVALID_REQUEST: CallEnding.FAULT,
    types.PARSE_ERROR: CallEnding.FAULT,
    # A gateway passes these on, about the server behind it.
    types.CONNECTION_CLOSED: CallEnding.FAULT,
    types.REQUEST_TIMEOUT: CallEnding.FAULT,
}
# HTTP statuses that show that the tool did not run. 302, 303, 408, 409, 424, 499 and 5xx can all come after it ran.
REFUSING_STATUSES = {301, 307, 308, 400, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 422, 429, 431}
NO_JSON_RPC_ERROR = "Server returned an error response"  # the package's words for an HTTP error, as from a proxy
# How the package says that it cannot parse an answer.
NOT_PARSED = ("Failed to parse JSON response", "Failed to parse SSE message", "Server response contains undecodable")
# How a server on the TypeScript SDK says that it has run the tool, and will not send what that returned.
WITHHELD = ("Output validation error", "Invalid tools/call result", "Invalid task creation result")


def ending_of(error: Exception, exchange: Exchange) -> CallEnding:
    status, has_begun = exchange.http_status, exchange.answer is not None
    is_unconnected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout) and not status
    if (is_unconnected or isinstance(error, SessionNotFoundError)) and not has_begun:
        return CallEnding.NOT_SENT
    if isinstance(error, ConnectionClosedError) or not isinstance(error, MCPError):
        return CallEnding.LOST
    if status >= 300 and status not in REFUSING_STATUSES:
        return CallEnding.LOST
    if has_begun:
        return CallEnding.FAULT
    if is_withheld(error.message) or (error.code == types.PARSE_ERROR and error.message.startswith(NOT_PARSED)):
        return CallEnding.UNREADABLE
    has_crashed = error.code == types.INTERNAL_ERROR and error.message != NO_JSON_RPC_ERROR
    if status in REFUSING_STATUSES and not has_crashed:
        return CallEnding.REFUSED
    return BY_CODE.get(error.code, CallEnding.FAULT)


def is_withheld(message: str) -> bool:
    """Whether a server's error says that the tool ran, and that the server's SDK rejected its result."""
    return message.removeprefix(f"MCP error {types.INVALID_PARAMS}: ").startswith(WITHHELD)
