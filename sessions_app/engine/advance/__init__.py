"""Take a session from its last checkpoint to the next. The only code that talks to a runtime about one.

A crash needs no recovery of its own: the next advance starts from the same checkpoint, where the same
calls are still open. No call exists, and no handler runs, before its checkpoint is committed.
"""

import logging
import zlib
from typing import Any

from django.db import close_old_connections, connection, transaction
from django.db.models import F
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.errors import BridgeError, TurnError
from sdk_bridge.providers.errors import Outage, ProviderError, Silence
from sessions_app import registry
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.engine import structured
from sessions_app.engine.calls import open_call
from sessions_app.engine.errors import TurnFailure
from sessions_app.engine.handover import Handover, Owed, session_config
from sessions_app.engine.leases import Lease, LeaseLost, back_off, stopping
from sessions_app.engine.loaded import Slot, loaded
from sessions_app.engine.outbox import announce_progress
from sessions_app.engine.recorder import Recorder
from sessions_app.engine.runtimes import supervisor
from sessions_app.engine.turns import end_turn, error_text
from sessions_app.engine.wake import ADVANCE, wake
from sessions_app.engine.wanted import Wanted, judge
from sessions_app.models import Call, Checkpoint, Runtime, Session, Turn
from sessions_app.models.session import NO_FAILURES
from sessions_app.models.work import IllegalTransition, in_seconds
from sessions_app.redaction import safe_traceback

from . import outage

logger = logging.getLogger("layover")

EXPECTED = (BridgeError, ProviderError, TurnFailure)  # their messages say enough, with no traceback


class HandBack(Exception):
    """The turn was cancelled, or this worker is shutting down."""


def advance(session_id: object) -> None:
    if stopping.is_set() or not (lease := Lease.take(Session.objects.ready(), session_id)):
        return
    try:
        while lease:
            lease = _advance_under(lease)
    except LeaseLost:
        logger.warning("session=%s Another worker took over, so this one's work was dropped.", session_id)
    loaded.tidy()


def _advance_under(lease: Lease[Session]) -> Lease[Session] | None:
    """Returns the next lease, if the checkpoint was made just before a model request and this worker goes on."""
    with lease.renewed(), loaded.slot(lease.row.id) as slot:
        if turn := Turn.objects.filter(session=lease.row).open().first():
            step = Advance(lease, slot, turn)
            step.run()
            return step.next_lease
        slot.unload()
        _release(lease)
        return None


class Advance:
    def __init__(self, lease: Lease[Session], slot: Slot, turn: Turn) -> None:
        self.lease, self.session, self.slot, self.turn = lease, lease.row, slot, turn
        self.recorder = Recorder(turn, self.session.fence)
        self.resume_seconds: float | None = None
        self.ran_a_command = False
        self.next_lease: Lease[Session] | None = None

    def run(self) -> None:
        try:
            self._step()
        except BaseException as error:
            said = self.slot.conversation.progress.text if self.slot.conversation else ""
            said = error.text or said if isinstance(error, ProviderError) else said
            self.slot.unload()  # it has moved past the checkpoint
            if isinstance(error, LeaseLost) or not isinstance(error, Exception):
                raise
            if not connection.in_atomic_block:
                close_old_connections()  # the error may have been the database's
            self._recover(error, said)

    def _step(self) -> None:
        owed = Owed.to(self.turn) if self.session.journal_size else Owed([], [])
        if owed.calls and not owed.ready:
            return _release(self.lease)
        if self.session.attempts > options().MAX_ATTEMPTS:
            cause = self.session.last_error or "its worker died or froze each time."
            raise TurnFailure(f"Gave up after {options().MAX_ATTEMPTS} attempts: {cause}")
        if not (agent := registry.find(self.session.agent)):
            raise TurnFailure(f"Agent {self.session.agent} is not declared on this worker. Restore it, then retry.")
        config = session_config(agent, self.session)
        met = supervisor.current(agent)
        handover = Handover(met.runtime, self.slot, self.session, config)
        if not owed.complete and not handover.can_answer(owed.calls):
            return _release(self.lease)  # a follow-up message has to carry all the results at once
        self._begin(met.record)
        conversation = handover.give(self.turn, owed)
        settled_at = max((call.terminal_event.created_at for call in owed.ready), default=None)
        self.resume_seconds = (timezone.now() - settled_at).total_seconds() if settled_at else None
        self.ran_a_command = any(call.builtin and call.name == "bash" and call.terminal_event.ok for call in owed.ready)
        while True:
            self._listen(conversation)
            problem = structured.problem(self.turn, conversation.journal.answer)
            if not problem or self.turn.corrections + 1 >= structured.MAX_TRIES:
                return self._commit(conversation, agent, owed, problem)
            self.turn.corrections += 1
            conversation.send(structured.correction(self.turn, problem))

    def _begin(self, runtime: Runtime) -> None:
        with transaction.atomic():
            self.lease.renew(runtime=runtime)
            try:
                self.turn.move(Turn.State.RUNNING, started_at=self.turn.started_at or timezone.now())
            except IllegalTransition:
                raise HandBack from None
            announce_progress(self.turn)

    def _listen(self, conversation: Conversation) -> None:
        for events in conversation.run(options().INACTIVITY_SECONDS):
            self.recorder.add(events)
            if self.turn.steps + conversation.progress.steps > options().MAX_STEPS:
                raise TurnFailure(f"The turn reached the limit of {options().MAX_STEPS} model steps (MAX_STEPS).")
            if self.recorder.is_due:
                with transaction.atomic():
                    self.lease.renew()
                    self._raise_if_cancelled()
                    self.recorder.flush()
                if stopping.is_set():
                    raise HandBack
        self.turn.steps += conversation.progress.steps

    def _commit(self, conversation: Conversation, agent: Agent, owed: Owed, problem: str | None) -> None:
        journal, waiting = conversation.journal, conversation.waiting
        withheld = [call for call in owed.calls if call not in owed.ready]
        if dropped := [call.name for call in withheld if call.request_id not in waiting]:
            raise TurnError(f"The Copilot runtime gave up waiting for {', '.join(dropped)}.", transient=True)
        known = {call.request_id for call in withheld}
        wanted = [
            judge(request, agent, self.session, journal) for request in waiting.values() if request.id not in known
        ]
        handed = [call.request_id for call in owed.ready + owed.left_over]
        piece = zlib.compress(journal.content[self.session.journal_size :], 1)
        notes = conversation.notes.take_unsaved()
        with transaction.atomic():
            next_lease = self._end_lease(len(journal.content), go_on=conversation.before_model)
            self._raise_if_cancelled()
            self.recorder.flush()
            Checkpoint.objects.create(
                session=self.session,
                fence=self.session.fence,
                piece=piece,
                notes=zlib.compress(notes, 1) if notes else None,
                resume_seconds=self.resume_seconds,
            )
            if handed:
                Call.objects.filter(session=self.session, request_id__in=handed).update(handed_over_at=timezone.now())
            if conversation.before_model or self.turn.before_model:
                self.turn.move(Turn.State.RUNNING, before_model=conversation.before_model, **self._counts())
            if not conversation.before_model:
                self._park_or_end(journal.answer, wanted, problem)
        self.next_lease = next_lease
        self.slot.keep()

    def _park_or_end(self, answer: str | None, wanted: list[Wanted], problem: str | None) -> None:
        if answer is None:
            self.turn.move(Turn.State.PARKED, **self._counts())
            for each in wanted:
                open_call(self.turn, each)
            announce_progress(self.turn)
        elif problem:
            error = f"{structured.NOT_FULFILLED}: after {structured.MAX_TRIES} tries, {problem}"
            end_turn(self.turn, Turn.State.FAILED, output=answer, error=error)
        else:
            end_turn(self.turn, Turn.State.COMPLETED, output=structured.output(self.turn, answer))

    def _counts(self) -> dict[str, int]:
        return {"steps": self.turn.steps, "corrections": self.turn.corrections}

    def _end_lease(self, journal_size: int, *, go_on: bool) -> Lease[Session] | None:
        """To go on, take the next lease at once: a command that runs in the background lives in this runtime."""
        if not go_on:
            _release(self.lease, journal_size=journal_size)
            return None
        following = {"fence": F("fence") + 1, "attempts": 1, "lease_until": in_seconds(options().LEASE_SECONDS)}
        return Lease(self.lease.write(journal_size=journal_size, **NO_FAILURES | following))

    def _recover(self, error: Exception, said: str) -> None:
        """Hand the turn back, try again later, or fail it. The checkpoint stays where it was."""
        cause = self._cause(error)
        if not isinstance(error, HandBack):
            detail = cause if isinstance(error, EXPECTED) else safe_traceback(error)
            what = "The turn waits" if isinstance(error, Outage) else f"Attempt {self.session.attempts} failed"
            logger.warning("session=%s turn=%s %s: %s", self.session.id, self.turn.id, what, detail)
        with transaction.atomic():
            self.lease.renew()
            self.recorder.flush()  # its usage still counts
            self.turn.refresh_from_db(fields=["state", "ended_at"])
            if self.turn.ended_at or isinstance(error, HandBack):
                _release(self.lease, due_at=Now())
            elif failure := self._failure(error, cause):
                end_turn(self.turn, Turn.State.FAILED, output=said or None, error=failure)
                _release(self.lease)
            elif isinstance(error, Outage):
                self.lease.write(lease_until=None, last_error=cause, **outage.waiting_fields(self.session, error))
            else:
                due_at = in_seconds(back_off(self.session.attempts))
                self.lease.write(lease_until=None, due_at=due_at, last_error=cause, outage_since=None)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, ProviderError) and not isinstance(error, Outage | Silence):
            return error_text(f"Agent {self.session.agent}: {error}")
        return error_text(error if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}")

    def _failure(self, error: Exception, cause: str) -> str | None:
        """The turn's error, or None if it is to be tried again."""
        match error:
            case Outage():
                return outage.given_up(cause) if outage.has_lasted_too_long(self.session) else None
            case TurnError() if self.ran_a_command:
                return f"{cause} A retry would run the approved shell command again."
            case TurnFailure() | TurnError(transient=False) | ProviderError() if not isinstance(error, Silence):
                return cause
        attempts = self.session.attempts
        return f"Gave up after {attempts} attempts: {cause}" if attempts >= options().MAX_ATTEMPTS else None

    def _raise_if_cancelled(self) -> None:
        """Call after a fenced write, whose lock keeps the answer true."""
        if not Turn.objects.filter(pk=self.turn.pk, state=self.turn.state).exists():
            raise HandBack


def _release(lease: Lease[Session], **fields: Any) -> None:
    """A wake-up that came during the lease found nothing to take, so look again."""
    if lease.write(lease_until=None, woken_at=None, **NO_FAILURES, **fields).due_at:
        wake(ADVANCE, lease.row.pk)
