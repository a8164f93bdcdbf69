"""The socket to a watched server. Its failures are raised as typed errors, with the token redacted."""

import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from sdk_bridge.copilot.errors import ProtocolMismatch, RequestTimeout, RpcError, RuntimeGone
from sdk_bridge.copilot.framing import Message
from sdk_bridge.copilot.protocol import negotiate
from sdk_bridge.copilot.rpc import METHOD_NOT_FOUND, RpcConnection
from sdk_bridge.redaction import REDACTED

from .errors import NoJournal, NotLoaded, RefusedProtocol, ServerError, Trouble

T = TypeVar("T")

ADDRESS = re.compile(r"(?:http://)?(?:\[([0-9a-f:.]+)\]|([\w.-]+)):(\d{1,5})/?", re.IGNORECASE | re.ASCII)
NO_SUCH_SESSION = "layover-asks-what-this-server-can-do"
REMEDIES = {
    "AUTHENTICATION_NOT_CONFIGURED": "The server has no token, so it refuses one. Give it COPILOT_CONNECTION_TOKEN.",
    "AUTHENTICATION": "The server refused the token. It has to be the server's COPILOT_CONNECTION_TOKEN.",
}


def host_and_port(address: object) -> tuple[str, int]:
    if not (found := ADDRESS.fullmatch(str(address).strip())) or not 0 < int(found[3]) < 65536:
        raise ValueError("An address is HOST:PORT, such as localhost:4321.")
    return found[1] or found[2], int(found[3])


class Link:
    """A JSON-RPC connection to a server. Making one connects and performs the handshake.

    `on_notification` runs on the connection's reader thread.
    """

    def __init__(self, address: str, token: str, seconds: float, on_notification: Callable[[Message], None]) -> None:
        self._token, self._seconds, self._on_notification = (token or "").strip(), seconds, on_notification
        try:
            self._socket = socket.create_connection(host_and_port(address), seconds)
        except (OSError, ValueError) as error:
            raise ServerError(Trouble.DOWN, f"Cannot connect: {error}.") from None
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = RpcConnection(self._socket.makefile("rb"), self._socket.makefile("wb"), self._receive)
        try:
            with self._named_errors("connect"):
                self.protocol = negotiate(self.connection, self._token, seconds)
        except RpcError as error:
            self.close()
            remedy = next((text for word, text in REMEDIES.items() if word in error.reason), None)
            raise ServerError(Trouble.TOKEN if remedy else Trouble.GARBAGE, remedy or str(error)) from None
        except BaseException:
            self.close()
            raise

    def ask(self, method: str, parse: Callable[[Any], T], **params: Any) -> T:
        with self._named_errors(method):
            return parse(self.connection.request(method, params, self._seconds))

    def begin(self, method: str, params: Message) -> Future[Message]:
        with self._named_errors(method):
            return self.connection.begin(method, params)

    def has(self, method: str) -> bool:
        """Whether the server has this RPC method. The probe names a nonexistent session, so it changes nothing."""
        try:
            self.ask(method, bool, sessionId=NO_SUCH_SESSION)
        except RpcError as error:
            return error.code != METHOD_NOT_FOUND
        except (NotLoaded, NoJournal):
            pass
        return True

    def raise_if_closed(self) -> None:
        if not self.connection.closed_because:
            return
        if (error := self.connection.read_error) and not isinstance(error, OSError):
            raise ServerError(Trouble.GARBAGE, self._without_token(f"It sent something that is no message: {error}."))
        raise ServerError(Trouble.DOWN, "The server closed the connection.")

    def close(self) -> None:
        self.connection.close()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _receive(self, message: Message) -> None:
        # Ignore requests. They are for a session's client program, and even a refusal might count as its answer.
        if "id" not in message:
            self._on_notification(message)

    @contextmanager
    def _named_errors(self, method: str) -> Iterator[None]:
        try:
            yield
        except RuntimeGone:
            self.raise_if_closed()
        except RequestTimeout:
            raise ServerError(Trouble.HANGS, f"The server did not answer {method} in {self._seconds:g} s.") from None
        except ProtocolMismatch as error:
            said = "no protocol version" if error.reported is None else f"protocol {str(error.reported)[:40]}"
            text = f"The server reported {said}, but Layover supports protocols {error.minimum} to {error.maximum}."
            reported = error.reported if isinstance(error.reported, int) else None
            raise RefusedProtocol(self._without_token(text), reported, self._without_token(error.cli_version)) from None
        except RpcError as error:
            if "Session not found" in error.reason:
                raise NotLoaded from None
            if "journal is unavailable" in error.reason:
                raise NoJournal from None
            raise RpcError(method, error.code, self._without_token(error.reason)) from None
        except (AttributeError, KeyError, TypeError):
            raise ServerError(Trouble.GARBAGE, f"Its answer to {method} is not that of a Copilot server.") from None

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, REDACTED) if self._token else text
