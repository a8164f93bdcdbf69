"""Why a server cannot be watched."""

from enum import StrEnum

from sdk_bridge.copilot.errors import BridgeError


class Trouble(StrEnum):
    DOWN = "down"
    TOKEN = "token"
    PROTOCOL = "protocol"
    HANGS = "hangs"
    GARBAGE = "garbage"


class ServerError(BridgeError):
    """The connection is of no more use."""

    def __init__(self, trouble: Trouble, message: str) -> None:
        super().__init__(message)
        self.trouble = trouble


class RefusedProtocol(ServerError):
    def __init__(self, message: str, reported: object, cli_version: str) -> None:
        super().__init__(Trouble.PROTOCOL, message)
        self.reported, self.cli_version = reported, cli_version


class NotLoaded(BridgeError):
    """No client has the session loaded, if it exists at all."""


class NoJournal(BridgeError):
    """The server has no journal of the session."""
