"""The errors of watching a server."""

from enum import StrEnum

from sdk_bridge.copilot.errors import BridgeError


class Trouble(StrEnum):
    DOWN = "down"
    TOKEN = "token"
    PROTOCOL = "protocol"
    HANGS = "hangs"
    GARBAGE = "garbage"


class ServerError(BridgeError):
    """The connection to a server has failed, and can no longer be used. `trouble` names the cause."""

    def __init__(self, trouble: Trouble, message: str) -> None:
        super().__init__(message)
        self.trouble = trouble


class RefusedProtocol(ServerError):
    def __init__(self, message: str, reported: object, cli_version: str) -> None:
        super().__init__(Trouble.PROTOCOL, message)
        self.reported, self.cli_version = reported, cli_version


class NotLoaded(BridgeError):
    """The session is not loaded by any client, or does not exist."""


class NoJournal(BridgeError):
    """The server has no journal of the session."""
