"""One AG-UI run: the turns that it follows, what the database has of them, and when it is over."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from uuid import UUID

from ag_ui import core as ag
from django.db.models import QuerySet

from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.pubsub.mailboxes import channel_of
from sessions_app.models import Call, Message, Turn, messages_of, shows_text

from .client_state import Stored, Writer
from .parts import Part, parts_of, plain_json


@dataclass(frozen=True, kw_only=True)
class Run:
    session_id: UUID
    channel: str
    turn_ids: tuple[UUID, ...]  # by id, since an origin may renumber turns
    thread_id: str
    run_id: str
    as_owner: bool = False
    is_chat: bool = False  # its client has the whole conversation, and answers what it can
    username: str = ""  # of a chat's user

    @classmethod
    def of_turn(cls, turn: Turn, *, as_owner: bool = False) -> Self:
        return cls(
            session_id=turn.session_id,
            channel=channel_of(turn.session),
            turn_ids=(turn.id,),
            thread_id=str(turn.session_id),
            run_id=str(turn.id),
            as_owner=as_owner,
        )

    def started(self) -> ag.RunStartedEvent:
        ours = {"sessionId": str(self.session_id), "turnId": str(self.turn_ids[-1])}
        return ag.RunStartedEvent(
            thread_id=self.thread_id, run_id=self.run_id, protocol_version=ag.PROTOCOL_VERSION, metadata=ours
        )

    def read(self) -> Stored:
        """Read the run's present state from the database.

        A turn is read before its messages. So if its advance is seen to be over, so is all that it committed.
        """
        rows = Turn.objects.filter(pk__in=self.turn_ids)
        if not (turns := list(rows.select_related("session"))):
            return Stored([], ending=ag.RunErrorEvent(message="The session has been deleted.", code="not_found"))
        current = next((turn for turn in turns if not turn.ended_at), None)
        messages, calls = _messages_and_open_calls(rows, current, as_owner=self.as_owner)
        return Stored(
            parts=self.parts(messages, turns),
            writer=_writer(current) if current and self._shows_text(current) else None,
            waiting=plain_json([*(_wait(*each) for each in calls), *_outage(current)]),
            ending=self._pause(calls) if current else self._end(turns[-1]),
            earlier=partial(self._before, turns[0].number) if self.is_chat else list,
        )

    def _before(self, number: int) -> list[Part]:
        turns = Turn.objects.filter(session=self.session_id, number__lt=number)
        return self.parts(messages_of(turns, as_owner=self.as_owner), list(turns.defer("prompt", "output")))

    def parts(self, messages: list[Message], turns: list[Turn]) -> list[Part]:
        """Return these turns' messages as parts. The error of any turn but the run's last goes with its prompt."""
        failed = (turn for turn in turns if turn.state == Turn.State.FAILED and not turn.replaced)
        errors = {turn.id: self._error(turn) for turn in failed if turn.id != self.turn_ids[-1]}
        return list(parts_of(messages, errors, self._answered_by_others(messages)))

    def _answered_by_others(self, messages: list[Message]) -> set[UUID]:
        """Return the questions that someone other than a chat's user answered."""
        calls = [each.tool.call_id for each in messages if self.is_chat and each.tool and each.tool.ok]
        questions = Call.objects.filter(pk__in=list(filter(None, calls)), kind=Call.Kind.QUESTION)
        return set(questions.exclude(terminal_event__actor=self.username).values_list("pk", flat=True))

    def _shows_text(self, turn: Turn) -> bool:
        return not self.as_owner or shows_text(turn.session)

    def _error(self, turn: Turn) -> str:
        return turn.error_for_owner if self.as_owner else turn.error

    def _end(self, turn: Turn) -> ag.BaseEvent:
        if turn.state == Turn.State.FAILED:
            return ag.RunErrorEvent(message=self._error(turn), code="refused" if turn.is_refused else "failed")
        if turn.state == Turn.State.CANCELLED:
            return self._finished(ag.RunFinishedCancelledOutcome())
        result = plain_json(turn.output) if self._shows_text(turn) else None
        return self._finished(ag.RunFinishedSuccessOutcome(), result=result)

    def _pause(self, calls: list[tuple[Call, str | None]]) -> ag.BaseEvent | None:
        """Return the event that ends a chat's run when its client has something to answer, or else None."""
        if not self.is_chat:
            return None
        if interrupts := [_interrupt(*each) for each in calls if kind_of(each[0]).answering.interrupt(each[0])]:
            return self._finished(ag.RunFinishedInterruptOutcome(interrupts=interrupts))
        pending = [use for call, use in calls if use and call.is_for_client]
        return self._finished(ag.RunFinishedSuccessOutcome(pending_tool_call_ids=pending)) if pending else None

    def _finished(self, outcome: Any, result: Any = None) -> ag.RunFinishedEvent:
        return ag.RunFinishedEvent(thread_id=self.thread_id, run_id=self.run_id, outcome=outcome, result=result)


def _writer(turn: Turn) -> Writer | None:
    session = turn.session
    is_at_work = turn.state != Turn.State.QUEUED and (session.lease_until or not session.is_advanced)
    return Writer(str(turn.id), session.fence) if is_at_work else None


def _messages_and_open_calls(
    turns: QuerySet[Turn], current: Turn | None, *, as_owner: bool
) -> tuple[list[Message], list[tuple[Call, str | None]]]:
    """Read the messages, and the open calls that go with them, each with the id of its tool call if it has one.

    These are separate queries. A call that opened between them would lack its tool call, so then they are repeated.
    """
    calls = _open_calls(current)
    while True:
        earlier, messages, calls = calls, messages_of(turns, as_owner=as_owner), _open_calls(current)
        if set(calls) == set(earlier):
            uses = {message.tool.call_id: message.id for message in messages if message.tool}
            return messages, [(call, uses.get(call.id)) for call in calls]


def _open_calls(turn: Turn | None) -> list[Call]:
    """Return a parked turn's open calls, and those of its child sessions that need a person."""
    if not turn or turn.state != Turn.State.PARKED:
        return []
    own = level = list(turn.calls.open())
    below: list[Call] = []
    while parents := [call.id for call in level]:
        below += (level := list(Call.objects.open().filter(session__parent_call__in=parents)))
    return [*own, *(call for call in below if kind_of(call).needs_person)]


def _wait(call: Call, use: str | None) -> dict[str, Any]:
    facts = {
        "kind": call.kind,
        "id": str(call.id),
        "toolCallId": use,
        "name": call.name,
        "question": call.question,
        "choices": call.choices,
        "approver": call.approver if call.is_approval else None,
        "wakesAt": call.wakes_at and call.wakes_at.isoformat(),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _outage(turn: Turn | None) -> list[dict[str, Any]]:
    return [{"kind": "provider"}] if turn and turn.state == Turn.State.RUNNING and turn.session.outage_since else []


def _interrupt(call: Call, use: str | None) -> ag.Interrupt:
    fields = plain_json(kind_of(call).answering.interrupt(call))
    return ag.Interrupt(
        id=str(call.id), tool_call_id=use, expires_at=call.deadline and call.deadline.isoformat(), **fields
    )
