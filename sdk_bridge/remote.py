"""The protocol-neutral values and errors for remote agents. The protocols are listed in `remote_protocols.py`."""

import zlib
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any, Self

from .error_codes import CodedError

USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
CANCELLED = {"code": "CANCELLED", "message": "The agent invocation was cancelled."}  # a cancelled turn's error


PEER_DOWN = "peer_down"  # the error code for a peer that cannot be reached, or whose proxy says so


class RemoteError(CodedError):
    """A request to a peer failed. If `transient`, another try may succeed. Unless `was_sent`, it had no effect.

    `quote` is what the peer itself said. The `summary` lacks it, so it may be shown to the peer's other callers.
    """

    def __init__(
        self, message: str, *, quote: str = "", code: str = "", transient: bool = False, was_sent: bool = True
    ) -> None:
        super().__init__(f"{message}: {quote}" if quote else message, code=code)
        self.summary, self.transient, self.was_sent = message, transient, was_sent


class MayHaveStarted(RemoteError):
    """A callee may be at work on a task, and gives no way to find it. Sending the task again could double the work."""


class RemoteMismatch(RemoteError):
    """The two sides have no protocol version in common. The message names both."""


class RemoteLost(RemoteError):
    """The callee answers a poll, but has no such session, or one that cannot be read."""


class AnswerRefused(RemoteError):
    """The callee does not take this answer, and its question is still open."""


class AnswerUnconfirmed(RemoteError):
    """The callee was sent an answer, and has not confirmed it.

    Sending it again is not safe: the callee might take it as the answer to its next question.
    """


@dataclass(frozen=True)
class ReportedUsage:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def parse(cls, wire: Any) -> Self | None:
        """Parse a peer's token counts. Return None if they are malformed, which is no reason to lose a result."""
        counts: list[Any] = [wire.get(key) for key in USAGE_KEYS] if isinstance(wire, dict) else [None]
        return cls(*counts) if all(type(count) is int and 0 <= count < 2**53 for count in counts) else None

    def wire(self) -> dict[str, int]:
        return dict(zip(USAGE_KEYS, vars(self).values(), strict=True))

    def __add__(self, other: "ReportedUsage") -> "ReportedUsage":
        return ReportedUsage(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class RemoteFile:
    """A file from a peer, which may be anywhere in an outcome's output. One with a `url` has yet to be fetched."""

    name: str
    media_type: str
    data: bytes = b""
    url: str = ""


@dataclass(frozen=True)
class Outcome:
    """The outcome of a delegated turn. If the turn failed, `output` is the error."""

    ok: bool
    output: Any
    usage: ReportedUsage | None = None
    cancelled: bool = False


@dataclass(frozen=True)
class Approval:
    """A callee's request for approval to run one of its tools."""

    id: str
    name: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Question:
    """A callee's question for a person to answer."""

    id: str  # empty if the callee gives none
    text: str
    choices: tuple[str, ...] = ()
    asked_at: str = ""  # by the callee's clock. It tells apart questions that have no id.

    @property
    def key(self) -> str:
        return f"{self.asked_at}/{zlib.crc32(self.text.encode())}/{self.id}"

    def is_same_as(self, key: str) -> bool:
        """Whether this is the question that had this `key`.

        A callee may drop a question's id and text once it has the answer. Then only the time is compared.
        """
        asked_at, _, identity = key.partition("/")
        if self.id:
            return self.key.partition("/")[2] == identity
        return self.key == key if self.text else self.asked_at == asked_at


@dataclass(frozen=True)
class Progress:
    status: str
    message: str = ""


@dataclass(frozen=True)
class Interactions:
    opened: tuple[Approval, ...] = ()
    closed: tuple[str, ...] = ()  # the ids of the requests that no longer need an answer
    unanswerable: tuple[str, ...] = ()  # the callee's requests other than approvals, in words


@dataclass(frozen=True)
class RemoteStatus:
    """The status of a remote session, as a poll found it."""

    outcome: Outcome | None = None
    interactions: Interactions = Interactions()
    question: Question | None = None
    progress: Progress | None = None
    obstacle: str = ""  # why the session cannot go on, though it has not ended


@dataclass(frozen=True)
class Update:
    """An update that a callee has pushed. Updates may be lost, repeated, or overtaken by later ones."""

    session_id: str
    progress: Progress | None = None
    at: datetime | None = None  # the time of its status, by the callee's clock
    outcome: Outcome | None = None
    is_whole: bool = False  # the outcome is complete, so nothing has to be fetched
    piece: Any = None  # a part of the result, for `RemoteClient.assemble`
    is_stalled: bool = False  # the callee is waiting for something from its caller


@dataclass(frozen=True)
class ReplyTo:
    """The callback address to which a callee sends its result."""

    call_id: str
    subagent_name: str
    url: str
    token: str = ""  # the callee checks that this matches the token in the URL


@dataclass(frozen=True)
class Receipt:
    """A callee's answer to the request that starts its session."""

    session_id: str
    version: int
    calls_back: bool
    capabilities: tuple[str, ...] = ()  # the callee's capabilities, in words
    status: RemoteStatus | None = None  # set if the answer says more than that the session has begun


@dataclass(frozen=True)
class Terms:
    """The protocol, version and dialects that a caller and Layover agreed at the start, for the whole session."""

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
    headers: dict[str, str] = field(default_factory=dict)


class AfterSending(Enum):
    """The next step after sending a result to a caller, as its HTTP response decides."""

    DELIVERED = auto()
    TRY_AGAIN = auto()
    TRY_NEXT_DIALECT = auto()
    REFUSED = auto()


def is_session_id(value: object) -> bool:
    """Whether a peer's id can be stored, and be part of a URL."""
    return isinstance(value, str) and value.isprintable() and len(value) <= 255 and bool(value.strip("."))
