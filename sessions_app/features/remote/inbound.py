"""Taking a remote caller's messages. Each starts a turn or answers its question. A repeated id does nothing."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet

from sdk_bridge.remote import Terms
from sdk_bridge.reports import Subscriber
from sessions_app.agents import Agent
from sessions_app.engine import limits
from sessions_app.engine.calls.decisions import decide_in_time
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.db import limited_transaction, locked
from sessions_app.engine.errors import Conflict, InvalidInput, NotFound
from sessions_app.engine.files import ReadAttachment
from sessions_app.engine.sessions import send_prompt, start_or_find_session
from sessions_app.models import Caller, InboundMessage, Session, Turn
from sessions_app.redaction import storable

from .reports import open_question
from .subscribers import subscribe


@dataclass(frozen=True)
class Inbound:
    id: str
    text: str
    attachments: list[ReadAttachment]
    session_name: str  # a session's id, or a name of the sender's own. Without one, it starts a session.
    turn_id: str  # if it is an answer
    question_id: str  # if it may answer only that one
    schema: object
    subscriber: Subscriber | None

    def digest(self) -> str:
        files = [(each.name, hashlib.sha256(each.data).hexdigest()) for each in self.attachments]
        return hashlib.sha256(ascii((self.text, files, self.turn_id.lower(), self.schema)).encode()).hexdigest()


@dataclass(frozen=True)
class Sender:
    """One remote user of one agent. It reaches only the sessions that it has started by this protocol."""

    agent: Agent
    identity: str
    name: str
    terms: Terms

    def turns(self) -> QuerySet[Turn]:
        callers = {"session__caller__identity": self.identity, "session__caller__protocol_name": self._protocol}
        return Turn.objects.filter(session__agent=self.agent.name, **callers).select_related("session__caller")

    def turn(self, turn_id: str) -> Turn:
        with suppress(ValueError):
            if turn := self.turns().filter(pk=UUID(turn_id)).first():
                return turn
        raise NotFound(f"This sender has no task {turn_id[:80]!r}.")

    def session_named(self, name: str) -> Session | None:
        sessions = Session.objects.filter(agent=self.agent.name, caller__identity=self.identity)
        sessions = sessions.filter(caller__protocol_name=self._protocol)
        with suppress(ValueError):
            if session := sessions.filter(pk=UUID(name), caller__session_name="").first():
                return session
        return sessions.exclude(idempotency_key="").filter(idempotency_key=self._key("session", name)).first()

    def send(self, message: Inbound) -> Turn:
        """Take a message, and return the turn that it started or answered."""
        earlier = InboundMessage.objects.filter(pk=(key := self._key("message", message.id)))
        if not earlier.exists():
            try:
                with limited_transaction():
                    return self._take(message, key)
            except (IntegrityError, Conflict):
                if not earlier.exists():  # if it does, a repeat that was sent at the same moment came first
                    raise
        if (first := earlier.get()).digest != message.digest():
            raise InvalidInput(f"The id {message.id!r} is that of an earlier message, which said something else.")
        self._check_session(turn := self.turn(str(first.turn_id)), message)
        return turn

    @property
    def _protocol(self) -> str:
        return self.terms.protocol_name

    def _key(self, kind: str, value: str) -> str:
        return limits.senders_key(f"{self._protocol}:{self.agent.name}:{self.identity}:{kind}", value)

    def _take(self, message: Inbound, key: str) -> Turn:
        turn, exchange = self._answer(message) if message.turn_id else (self._start_turn(message), None)
        InboundMessage.objects.create(
            key=key, turn=turn, message_id=message.id, digest=message.digest(), exchange=exchange
        )
        if message.subscriber:
            subscribe(turn, message.subscriber)
        return turn

    def _start_turn(self, message: Inbound) -> Turn:
        if not isinstance(message.schema, dict | None):
            raise InvalidInput("The outputSchema must be a JSON object.")
        limits.check_schema(message.schema)
        session, is_new = self.session_named(message.session_name), False
        if session and (first := session.turns.open().first()) and open_question(first):
            raise Conflict(
                f"A new task would wait behind {first.id}, which asks a question. "
                "To answer that, give its id as the message's taskId. Or cancel it first."
            )
        if not session:
            key = self._key("session", message.session_name)
            session, is_new = start_or_find_session(
                self.agent, message.text, idempotency_key=key, attachments=message.attachments
            )
        if is_new:
            agreed = {"protocol_name": self._protocol, "protocol": self.terms.version, "dialects": self.terms.dialects}
            Caller.objects.create(
                session=session, identity=self.identity, name=self.name, session_name=message.session_name, **agreed
            )
        turn = session.turns.get() if is_new else send_prompt(session, message.text, attachments=message.attachments)
        if message.schema:
            Turn.objects.filter(pk=turn.pk).update(output_schema=message.schema)
        return turn

    def _check_session(self, turn: Turn, message: Inbound) -> None:
        if message.session_name and self.session_named(message.session_name) != turn.session:
            raise InvalidInput(f"This message's task, {turn.id}, is not of the context {message.session_name!r}.")

    def _answer(self, message: Inbound) -> tuple[Turn, dict[str, str]]:
        turn = locked(self.turn(message.turn_id))  # guard: answers are taken one at a time
        self._check_session(turn, message)
        if not ((call := open_question(turn)) and (question := kind_of(call).answering.in_words(call))):
            why = f"is {turn.state}" if turn.ended_at else "asks nothing just now"
            raise Conflict(f"The task {why}. To add a task to its context, send a message with no task's id.")
        if message.question_id not in ("", question.id):
            raise Conflict("That question has ended, and the task now asks another.")
        if message.attachments:
            raise InvalidInput("An answer is only text, and takes no file. The question stays open.")
        ok, output = kind_of(call).answering.read_words(call, message.text)
        decide_in_time(call, self.name, ok=ok, output=output)
        return turn, storable({"id": question.id, "question": question.text, "answer": message.text})
