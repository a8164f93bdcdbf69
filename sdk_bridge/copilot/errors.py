"""The errors of the Copilot runtime's client."""

from sdk_bridge.error_codes import CodedError

PROTOCOL_REFUSED = "runtime:protocol"


class BridgeError(CodedError):
    """The base of every error here."""


class DownloadError(BridgeError):
    """The CLI could not be fetched, or is not the pinned one."""


class RuntimeGone(BridgeError):
    """The runtime did not start, has exited, or broke the framing."""


class RequestTimeout(BridgeError):
    """The runtime did not answer a request in time."""


class RpcError(BridgeError):
    """The runtime answered a request with an error."""

    def __init__(self, method: str, code: object, message: object) -> None:
        super().__init__(f"The Copilot runtime refused {method}: {message} (code {code}).")
        self.code, self.reason = code, str(message)


class ProtocolMismatch(BridgeError):
    """The runtime speaks no protocol that this client supports."""

    def __init__(self, minimum: int, maximum: int, reported: object, cli_version: str) -> None:
        said = "no protocol version" if reported is None else f"protocol {reported!r}"
        super().__init__(
            f"The Copilot runtime reported {said}, but Layover supports protocols {minimum} to {maximum}. "
            "Point COPILOT_CLI_PATH at a supported CLI, or unset it to use the pinned one.",
            code=PROTOCOL_REFUSED,
        )
        self.minimum, self.maximum, self.reported, self.cli_version = minimum, maximum, reported, cli_version


class TurnError(BridgeError):
    """The turn stopped early, though the runtime is alive. If `transient`, a retry may succeed."""

    def __init__(self, message: str, *, transient: bool, code: str = "") -> None:
        super().__init__(message, code=code)
        self.transient = transient


class JournalLost(BridgeError):
    def __init__(self) -> None:
        super().__init__("The Copilot runtime's journal was removed or rewritten while the session was loaded.")
