"""The interface that a remote protocol implements: a client for calling, and the requests that a callee sends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .http import Reply
from .remote import AfterSending, OutboundPost, Outcome, Receipt, RemoteStatus, ReplyTo
from .reports import Report, Subscriber


class RemoteClient(ABC):
    """A client with which Layover calls one remote agent. Every method may be repeated, and raises `RemoteError`.

    A client needs `answer`, `reply` and `assemble` only if its callees have approvals, questions and updates.
    """

    may_start_twice = False  # True if a callee may start a second session for a repeated `operation_id`

    @abstractmethod
    def create(self, message: str, *, operation_id: str, reply_to: ReplyTo | None, schema: Any) -> Receipt: ...

    def probe(self) -> str:
        """Return the callee's description of itself, and start nothing. Only for a protocol that `can_probe`."""
        raise NotImplementedError

    def find(self, operation_id: str, reply_to: ReplyTo | None) -> Receipt | None:
        """Return the session that an earlier `create` started, or None if it is safe to `create` again.

        Raises `MayHaveStarted` if the callee cannot say, and would not recognise a repeated request.
        """
        return None

    @abstractmethod
    def poll(self, session_id: str) -> RemoteStatus: ...

    def poll_with_pieces(self, session_id: str, pieces: Callable[[], list[Any]]) -> RemoteStatus:
        """Poll a session, with the `piece` of each update so far, for a protocol that needs them to read the result."""
        return self.poll(session_id)

    def answer(self, session_id: str, approval_id: str, *, approved: bool) -> None:
        raise NotImplementedError

    def reply(self, session_id: str, question_key: str, text: str, *, operation_id: str) -> None:
        """Send the answer to a callee's question. Raises `AnswerRefused` or `AnswerUnconfirmed`."""
        raise NotImplementedError

    def assemble(self, session_id: str, pieces: list[Any]) -> Outcome | None:
        """Rebuild as much of the result as the updates' pieces hold, for when a poll cannot fetch it."""
        raise NotImplementedError

    @abstractmethod
    def cancel(self, session_id: str) -> None: ...

    @abstractmethod
    def end(self, session_id: str) -> None: ...


class RemoteProtocol(ABC):
    """A remote-agent protocol, with Layover as caller and as callee. Its routes are views that call the engine.

    A caller either names one URL for its result (`result_post` and `progress_post`), or subscribes (`report_post`).
    """

    name: str
    dialects: tuple[str, ...]  # the forms of its callbacks
    can_probe = False
    reserved_statuses: tuple[str, ...] = ()  # statuses that end no call, and so are rejected on a callback URL

    def missing_extra(self) -> str:
        """Return the package extra that this protocol needs and that is not installed, or ""."""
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

    def after_sending(self, reply: Reply, attempts: int) -> AfterSending:
        """Decide what follows a caller's response to a result. By default, only a transient failure is retried."""
        if reply.ok:
            return AfterSending.DELIVERED
        return AfterSending.TRY_AGAIN if reply.refusal().transient else AfterSending.REFUSED
