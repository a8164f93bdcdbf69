"""The first two messages follow a server's name, as in "The MCP server git did not start."."""


class Unreachable(Exception):
    """Nothing was asked of a tool."""


class ConnectionLost(Exception):
    """A call was sent, and no answer to it can come."""


class CallFailed(Exception):
    """The server says so. The message is its own."""
