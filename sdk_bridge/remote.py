"""What Layover needs from a protocol for remote agents. Each is listed in `remote_protocols.py`."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    from .http import Reply

USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
CANCELLED = {"code": "CANCELLED", "message": "The agent invocation was cancelled."}  # a cancelled turn's error


class RemoteError(Exception):
    """A request to a peer failed. If `transient`, another try may succeed."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class RemoteMismatch(RemoteError):
    """The two sides have no protocol version in common. The message names both."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def parse(cls, wire: Any) -> Self | None:
        """Malformed usage is dropped: it is no reason to lose a result."""
        counts: list[Any] = [wire.get(key) for key in USAGE_KEYS] if isinstance(wire, dict) else [None]
        return cls(*counts) if all(type(count) is int and 0 <= count < 2**53 for count in counts) else None

    def wire(self) -> dict[str, int]:
        return dict(zip(USAGE_KEYS, vars(self).values(), strict=True))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Outcome:
    """How a delegated turn ended. If it failed, `output` is the error."""

    ok: bool
    output: Any
    usage: Usage | None = None
    cancelled: bool = False


@dataclass(frozen=True)
class Approval:
    """The callee asks whether one of its tools may run."""

    id: str
    name: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Interactions:
    opened: tuple[Approval, ...] = ()
    closed: tuple[str, ...] = ()  # the ids of those that need no answer any more
    unanswerable: tuple[str, ...] = ()  # what it asks for apart from approvals


@dataclass(frozen=True)
class RemoteStatus:
    """What a poll of a remote session found."""

    outcome: Outcome | None = None
    interactions: Interactions = Interactions()


@dataclass(frozen=True)
class ReplyTo:
    """Where a callee sends its result."""

    call_id: str
    subagent_name: str
    url: str
    token: str = ""  # for a callee, which checks it against the URL


@dataclass(frozen=True)
class Receipt:
    """A callee's answer to the request that starts its session."""

    session_id: str
    version: int
    calls_back: bool


@dataclass(frozen=True)
class Terms:
    """What a caller and Layover agreed at the start, for the whole session."""

    protocol_name: str
    version: int
    dialects: tuple[str, ...]  # the form in which to send results, and what to fall back to


@dataclass(frozen=True)
class CallerMessage:
    """A caller's request for one turn."""

    text: str
    key: str  # the same for a repeat of this request; may be empty
    schema: dict[str, Any] | None
    reply_to: ReplyTo | None


@dataclass(frozen=True)
class OutboundPost:
    url: str
    body: Any


class AfterSending(Enum):
    """What a caller's answer to a result means."""

    DELIVERED = auto()
    TRY_AGAIN = auto()
    TRY_NEXT_DIALECT = auto()
    REFUSED = auto()


def is_session_id(value: object) -> bool:
    """Whether a peer's id can be stored, and be part of a URL."""
    return isinstance(value, str) and value.isprintable() and len(value) <= 255 and bool(value.strip("."))


class RemoteClient(Protocol):
    """Layover as the caller. Every method may be repeated, and raises `RemoteError`."""

    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt: ...

    def poll(self, session_id: str) -> RemoteStatus: ...

    def answer(self, session_id: str, approval_id: str, *, approved: bool) -> None: ...

    def cancel(self, session_id: str) -> None: ...

    def end(self, session_id: str) -> None: ...


class RemoteProtocol(Protocol):
    """One protocol, in both directions. Its routes are views of its own, which call the engine."""

    name: str
    dialects: tuple[str, ...]  # the forms of its callbacks
    reserved_statuses: tuple[str, ...]  # those that end nothing, and so are rejected on a callback URL

    def client(self, url: str, *, token: str, basic_auth: tuple[str, str] | None) -> RemoteClient: ...

    def version_name(self, version: int) -> str: ...

    def forwards_approvals(self, version: int) -> bool:
        """Whether a callee of this version leaves its approvals to the caller."""

    def result_post(self, to: ReplyTo, dialect: str, session_id: str, outcome: Outcome) -> OutboundPost: ...

    def progress_post(self, to: ReplyTo, status: str, message: str) -> OutboundPost: ...

    def after_sending(self, reply: "Reply", attempts: int) -> AfterSending: ...
