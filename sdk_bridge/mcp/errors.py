"""The errors of listing and calling MCP tools.

Each message is written to follow a server's name, except that of `CallFailed`.
"""


class Unreachable(Exception):
    """The server could not be reached or did not list its tools, so no tool has run."""


class NoRoom(Exception):
    """The pool has no connection to spare for this caller. The server was not contacted."""


class ConnectionLost(Exception):
    """The connection was lost after a call was sent, so the call's outcome is unknown."""


class ServerFault(Exception):
    """The server answered a call with an error that leaves open how far the tool got."""


class CallFailed(Exception):
    """The call was refused, or its tool reports a failure. The message is the server's own."""
