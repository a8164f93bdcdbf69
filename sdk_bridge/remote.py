"""What Layover needs from a protocol for remote agents. `eve` implements it."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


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
class Sighting:
    """What a look at a remote session found."""

    outcome: Outcome | None = None
    interactions: Interactions = Interactions()


@dataclass(frozen=True)
class ReplyTo:
    """Where a callee sends its result."""

    call_id: str
    subagent_name: str
    token: str
    url: str


@dataclass(frozen=True)
class Receipt:
    session_id: str
    protocol: int
    calls_back: bool


class RemoteClient(Protocol):
    """Every method may be repeated, and raises `RemoteError`."""

    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt: ...

    def look(self, session_id: str) -> Sighting: ...

    def answer(self, session_id: str, approval_id: str, *, approved: bool) -> None: ...

    def cancel(self, session_id: str) -> None: ...

    def end(self, session_id: str) -> None: ...
