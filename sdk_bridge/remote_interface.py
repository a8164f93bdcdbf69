"""What a remote protocol has to implement: a client for calling, and the requests that a callee sends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .http import Reply
from .remote import AfterSending, OutboundPost, Outcome, Receipt, RemoteStatus, ReplyTo
from .reports import Report, Subscriber


class RemoteClient(ABC):
    """Layover as the caller. Every method may be repeated, and raises `RemoteError`.

    A client needs `answer`, `reply` and `assemble` only if its callees have approvals, questions and updates.
    """

    may_start_twice = False  # whether its protocol lets a callee ignore a repeated `operation_id`

    @abstractmethod
    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt: ...

    def probe(self) -> str:
        """What the callee says of itself, in words. It starts nothing. Only for a protocol that `can_probe`."""
        raise NotImplementedError

    def find(self, operation_id: str, reply_to: ReplyTo | None) -> Receipt | None:
        """Return the session that an earlier `create` started, or None if it is safe to `create` again.

        Raises `MayHaveStarted` if the callee cannot say, and would not tell a repeat.
        """
        return None

    @abstractmethod
    def poll(self, session_id: str) -> RemoteStatus: ...

    def poll_with_pieces(self, session_id: str, pieces: Callable[[], list[Any]]) -> RemoteStatus:
        """Poll, for a protocol in which the `piece` of each update so far helps to read the result."""
        return self.poll(session_id)

    def answer(self, session_id: str, approval_id: str, *, approved: bool) -> None:
        raise NotImplementedError

    def reply(self, session_id: str, question_key: str, text: str, *, operation_id: str) -> None:
        """Raises `AnswerRefused` or `AnswerUnconfirmed`."""
        raise NotImplementedError

    def assemble(self, session_id: str, pieces: list[Any]) -> Outcome | None:
        """The result as far as its updates have it, for when a poll cannot give it."""
        raise NotImplementedError

    @abstractmethod
    def cancel(self, session_id: str) -> None: ...

    @abstractmethod
    def end(self, session_id: str) -> None: ...


class RemoteProtocol(ABC):
    """One protocol, in both directions. Its routes are views of its own, which call the engine.

    Its callers name one URL for a result (`result_post` and `progress_post`), or they subscribe (`report_post`).
    """

    name: str
    dialects: tuple[str, ...]  # the forms of its callbacks
    can_probe = False
    reserved_statuses: tuple[str, ...] = ()  # those that end nothing, and so are rejected on a callback URL

    def missing_extra(self) -> str:
        """The extra that it needs, if that is not installed."""
        return ""

    @abstractmethod
    def client(self, url: str, *, token: str, basic_auth: tuple[str, str] | None) -> RemoteClient: ...

    @abstractmethod
    def version_name(self, version: int) -> str: ...

    def forwards_approvals(self, version: int) -> bool:
        """Whether a callee of this version leaves its approvals to the caller."""
        return False

    def result_post(self, to: ReplyTo, dialect: str, session_id: str, outcome: Outcome) -> OutboundPost:
        raise NotImplementedError

    def progress_post(self, to: ReplyTo, status: str, message: str) -> OutboundPost:
        raise NotImplementedError

    def report_post(self, to: Subscriber, report: Report) -> OutboundPost:
        raise NotImplementedError

    @abstractmethod
    def after_sending(self, reply: Reply, attempts: int) -> AfterSending: ...
