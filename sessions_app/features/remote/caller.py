"""Layover as the caller: dispatching a remote call, polling its callee, and ending the callee's session.

One task does whatever a delegation needs next, and may always be repeated.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.db.models import F, Value
from django.db.models.functions import Coalesce, Now
from django.utils import timezone
from django.utils.functional import cached_property

from sdk_bridge.remote import (
    AnswerRefused,
    AnswerUnconfirmed,
    MayHaveStarted,
    Outcome,
    Receipt,
    RemoteError,
    RemoteLost,
    RemoteMismatch,
    RemoteStatus,
    ReplyTo,
)
from sdk_bridge.remote_interface import RemoteClient
from sessions_app.agents import Refuse, RemoteAgent
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.calls.session_agent import SetUpFailed, configured
from sessions_app.engine.db import Lease, LeaseLost, back_off, limited_transaction, release_connection
from sessions_app.engine.errors import error_text
from sessions_app.engine.jobs import Done, Fail, JobError, JobOutcome, JobType, Retry, Snooze
from sessions_app.engine.requirements import Requirement
from sessions_app.engine.wake import TEND_REMOTE, wake
from sessions_app.logs import logger
from sessions_app.models import Call, Delegation, TerminalEvent
from sessions_app.redaction import safe_traceback

from . import peers
from .approvals import note_interactions, withdraw_approvals
from .questions import ask_again, note_question
from .results import settle_with

Source, State = TerminalEvent.Source, Delegation.State
POLLS_WHILE_HELD = 4
# Seconds before the first poll, and the most between two, by whether the callee also calls back.
POLL_SECONDS = {True: (5, 300), False: (0.5, 30)}
SENT_AGAIN = (
    "The request got no answer, and is not among the remote agent's tasks. It was sent again, under the same id."
)


def make_delegation_due(call_id: UUID, **fields: Any) -> None:
    Delegation.objects.filter(pk=call_id).update(due_at=Now(), woken_at=None, attempts=0, snoozes=0, **fields)
    wake(TEND_REMOTE, call_id)


def pass_on_decision(call: Call, event: TerminalEvent) -> None:
    """Make the delegation due once an approval or a question of its callee is decided.

    One that was withdrawn has no decision to send.
    """
    if call.parent_id and event.source != Source.CANCEL:
        make_delegation_due(call.parent_id)


class DelegationJob(JobType[Delegation]):
    """The job that does whatever a remote call needs next. The pause between two polls is a counted snooze."""

    task, argument, model, session_path = TEND_REMOTE, "call_id", Delegation, "call__session__"
    gives_up = False  # a step decides itself, since a callback may still come until the call's deadline
    facts = F("call__name"), F("call__kind"), Value("")

    @classmethod
    def requirement(cls, agent: str, name: str, kind: str) -> Requirement:
        return Requirement(cls.task, agent, name, kind)

    def run(self, lease: Lease[Delegation]) -> JobOutcome:
        step, call_id = DelegationStep(lease), lease.row.pk
        try:
            outcome: JobOutcome = replace(pause, fields={"attempts": 0}) if (pause := step.run()) else Done()
        except LeaseLost:
            raise
        except Exception as error:
            if isinstance(error, RemoteError | SetUpFailed):
                attempts = lease.row.attempts
                logger.warning(
                    "call=%s Attempt %d at its remote agent failed: %r", call_id, attempts, error_text(error)
                )
            else:
                logger.error("call=%s A step of its delegation failed:\n%s", call_id, safe_traceback(error))
            outcome = step.after_failure(error) or Fail(JobError.of(error))
        has_ended = isinstance(outcome, Done | Fail) and step.delegation.state == State.ENDING
        return replace(outcome, fields={"state": State.ENDED}) if has_ended else outcome


class DelegationStep:
    """One step of a delegation. Each method returns when to take the next, or None if there is no need for one."""

    def __init__(self, lease: Lease[Delegation]) -> None:
        self.lease, self.delegation, self.call = lease, lease.row, lease.row.call

    def run(self) -> Snooze | None:
        self._catch_up()
        match self.delegation.state:
            case State.UNSENT:
                return self._dispatch()
            case State.STARTED:
                try:
                    self._send_decisions()
                finally:  # a decision that the callee refuses must not hide its result
                    pause = self._poll()
                return pause
            case State.ENDING:
                self._end_remote_session()
        return None

    def after_failure(self, error: Exception) -> Snooze | Retry | None:
        """Decide whether and when a failed step is retried. Settles the call if it cannot go on."""
        if isinstance(error, RemoteError) and error.transient:
            self.lease.write(peer=peers.record_failure(self._agent, error))
        attempts, cause = self.delegation.attempts, JobError.of(error)
        hopeless = attempts >= options().MAX_ATTEMPTS or (isinstance(error, RemoteError) and not error.transient)
        is_lost = isinstance(error, RemoteLost) and self.delegation.last_error_code == cause.code  # twice in a row
        lost = str(error) if is_lost else ""
        if not self.call.is_open:
            return None if hopeless else Retry(cause)
        if self.delegation.held:
            return (pause := self._poll_again_or_accept_held(lost)) and replace(pause, error=cause)
        if lost and attempts >= options().MAX_ATTEMPTS:
            return self._settle(Source.HANDLER, Outcome(False, lost))
        if self.delegation.remote_session_id:  # its callback may still come, until the deadline
            return Retry(cause, back_off(attempts, POLL_SECONDS[self.delegation.calls_back][1]))
        if not hopeless:
            return Retry(cause)
        is_unanswered = isinstance(error, RemoteError) and error.transient and error.was_sent
        may_have_started = self.call.started_at or is_unanswered or isinstance(error, MayHaveStarted)
        what = "may have started, and its result cannot be had" if may_have_started else "was not started"
        failure = error_text(f"Remote agent {self.call.name} {what}. {error}")
        return self._settle(Source.HANDLER, Outcome(False, failure))

    @cached_property
    def _agent(self) -> RemoteAgent:
        """The remote agent's declaration, as configured for this session.

        Raises `SetUpFailed` if `configure` fails, which is no failure of the peer's.
        """
        declared = registry.find_declaration(self.call.session.agent)
        try:
            agent = configured(declared, self.call.session).tool_named(self.call.name) if declared else None
        except Refuse as refusal:  # nothing new is started, but what has started is still polled and ended
            if not (peer := self.delegation.peer) or not self.delegation.remote_session_id:
                raise RemoteError(refusal.words) from None
            agent = declared and declared.tool_named(self.call.name)
            if not (isinstance(agent, RemoteAgent) and agent.url == peer.url):
                raise SetUpFailed(f"`configure` refuses to give {self.call.name}: {refusal.words}") from None
        if not isinstance(agent, RemoteAgent):
            raise RemoteError(f"Agent {self.call.session.agent} no longer declares it.")
        return agent

    @cached_property
    def _connected(self) -> RemoteClient:
        return self._agent.client()

    @property
    def _client(self) -> RemoteClient:
        """The client for the next request. The database connection is released first, so none is held meanwhile."""
        client = self._connected
        release_connection()
        return client

    def _move(self, state: str, **fields: Any) -> None:
        self.lease.write(state=state, **fields)  # guard: a step's receipt is fenced
        self.delegation = self.lease.read()

    def _catch_up(self) -> None:
        """Update the delegation's state if the call was settled, or a callback named the remote session, meanwhile."""
        if not self.call.is_open and self.delegation.state in (State.UNSENT, State.STARTED):
            self._move(State.ENDING)
        elif self.delegation.remote_session_id and self.delegation.state == State.UNSENT:
            self._move(State.STARTED)

    def _dispatch(self) -> Snooze | None:
        agent, call = self._agent, self.call
        # guard: only an open call is dispatched
        if not Call.objects.filter(pk=call.pk).open().update(started_at=Coalesce("started_at", Now())):
            return None
        arguments = agent.arguments.parse(call.arguments)
        reply_to = ReplyTo(str(call.id), call.name, call.callback_url, str(call.token)) if agent.callbacks else None
        schema = arguments["outputSchema"] or agent.output_schema
        operation_id = _operation_id(call)
        try:
            found = self._client.find(operation_id, reply_to) if call.started_at else None
            receipt = found or self._client.create(
                arguments["message"], operation_id=operation_id, reply_to=reply_to, schema=schema
            )
        except RemoteError as error:
            if not (error.was_sent or call.started_at):
                Call.objects.filter(pk=call.pk).update(started_at=None)
            if not error.transient:
                no_version = {"protocol": None} if isinstance(error, RemoteMismatch) else {}
                self.lease.write(peer=peers.record_answer(agent, refusal=error_text(error), **no_version))
            raise
        if call.started_at and not found and self._client.may_start_twice:
            logger.warning("call=%s %s", call.id, SENT_AGAIN)
            record_progress(call, "working", "", {"message": SENT_AGAIN})
        return self._take_receipt(receipt)

    def _take_receipt(self, receipt: Receipt) -> Snooze | None:
        facts = {"calls_back": receipt.calls_back, "capabilities": error_text(", ".join(receipt.capabilities))}
        peer = peers.record_answer(self._agent, refusal="", protocol=receipt.version, **facts)
        status = receipt.status or RemoteStatus()
        calls_back = receipt.calls_back and not status.outcome
        self._move(State.STARTED, peer=peer, remote_session_id=receipt.session_id, calls_back=calls_back)
        if status.outcome or status.obstacle:
            return self._take_ending(status)
        if status.question:
            note_question(self.call, status.question)
        return Snooze(POLL_SECONDS[calls_back][0], is_counted=False)

    def _send_decisions(self) -> None:
        session_id = self.delegation.remote_session_id
        decided = self.call.sub_calls.filter(state=Call.State.SETTLED, handed_over_at=None)
        for asked in decided.select_related("terminal_event"):
            if asked.is_approval:
                self._client.answer(session_id, asked.tool_call_id, approved=asked.terminal_event.ok)
            else:
                self._send_answer(asked)
            Call.objects.filter(pk=asked.pk).update(handed_over_at=timezone.now())

    def _send_answer(self, asked: Call) -> None:
        """Send the callee the answer to its question.

        If nobody answered, the remote call fails, since a callee might take any words for a yes.
        """
        event, session_id = asked.terminal_event, self.delegation.remote_session_id
        if not event.ok:
            self._settle(
                Source.HANDLER, Outcome(False, f"Nobody answered the remote agent's question: {asked.question}")
            )
            return
        try:
            self._client.reply(session_id, asked.tool_call_id, event.output, operation_id=_operation_id(asked))
        except AnswerRefused as refusal:
            ask_again(asked, str(refusal))
        except AnswerUnconfirmed as silence:
            record_progress(self.call, "working", "", {"message": f"It was sent the answer, once. {silence}"})

    def _poll(self) -> Snooze | None:
        status = self._client.poll_with_pieces(self.delegation.remote_session_id, self._pieces)
        peers.record_recovery(self.delegation)
        if status.outcome or status.obstacle:
            return self._take_ending(status)
        if self.delegation.held:
            return self._poll_again_or_accept_held()
        with limited_transaction():
            note_interactions(self.call, status.interactions)
        note_question(self.call, status.question)
        if status.progress and status.progress.message and not status.question:
            record_progress(self.call, status.progress.status, "", {"message": status.progress.message})
        first, longest = POLL_SECONDS[self.delegation.calls_back]
        return Snooze(first * back_off(self.delegation.snoozes + 2, longest / first))

    def _take_ending(self, status: RemoteStatus) -> Snooze | None:
        if not status.outcome:
            return self._settle(Source.HANDLER, Outcome(False, status.obstacle))
        return self._settle(Source.POLL, status.outcome)

    def _poll_again_or_accept_held(self, lost: str = "") -> Snooze | None:
        """Schedule another poll after one that gave no outcome, while a pushed outcome is being held.

        After `POLLS_WHILE_HELD` such polls, what the callee pushed settles the call.
        """
        if (polls := self.delegation.snoozes + 1) < POLLS_WHILE_HELD:
            return Snooze(back_off(polls))
        if not self.delegation.has_succeeded:
            return self._settle(Source.CALLBACK, Outcome(False, self.delegation.held["error"]))
        with suppress(RemoteError, SetUpFailed):  # as when its declaration is gone
            if outcome := self._client.assemble(self.delegation.remote_session_id, self._pieces()):
                return self._settle(Source.CALLBACK, outcome)
        if lost:
            return self._settle(Source.CALLBACK, Outcome(False, f"It succeeded, but its result is lost. {lost}"))
        return Snooze(back_off(polls, POLL_SECONDS[True][1]))

    def _pieces(self) -> list[Any]:
        return [piece.content for piece in self.delegation.pieces.all()]

    def _settle(self, source: TerminalEvent.Source, outcome: Outcome) -> Snooze | None:
        settle_with(self.call, source, outcome)
        return None  # settling has made the delegation due again

    def _end_remote_session(self) -> None:
        with limited_transaction():
            withdraw_approvals(self.call)
        self.delegation.pieces.all().delete()
        may_be_at_work = self.call.terminal_event.source not in (Source.CALLBACK, Source.POLL)
        session_id = self.delegation.remote_session_id
        if may_be_at_work and self.call.started_at and not session_id:  # the answer to the dispatch may have been lost
            found = self._client.find(_operation_id(self.call), None)
            session_id = found.session_id if found else ""
        if session_id:
            if may_be_at_work:
                self._client.cancel(session_id)
            self._client.end(session_id)
            peers.record_recovery(self.delegation)


def _operation_id(call: Call) -> str:
    return f"layover:{call.id}"
