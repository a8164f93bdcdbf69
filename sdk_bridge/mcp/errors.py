"""The messages of `Unreachable` and `ConnectionLost` follow a server's name."""


class Unreachable(Exception):
    """Nothing was asked of a tool."""


class NoRoom(Exception):
    """Every connection that the caller may have is in use. The server was not asked."""


class ConnectionLost(Exception):
    """A call was sent, and no answer to it can come."""


class CallFailed(Exception):
    """The server says so. The message is its own."""
