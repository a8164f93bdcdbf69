"""One advance: hand results or a prompt to the runtime, follow the model, and commit the next checkpoint.

A crash needs no recovery of its own: the next advance starts from the same checkpoint, where the same
calls are still open. No call exists, and no handler runs, before its checkpoint is committed.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from django.db import OperationalError, close_old_connections, connection
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.copilot.config import SessionConfig
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.errors import TurnError
from sdk_bridge.copilot.events import Event
from sdk_bridge.copilot.progress import TurnProgress
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine.advancing import release, take_next_lease
from sessions_app.engine.calls import mcp_listings
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.plan import CallPlan, plan_request
from sessions_app.engine.calls.results import UndeliveredResults
from sessions_app.engine.calls.session_agent import configured
from sessions_app.engine.db import (
    LOCK_SECONDS,
    SHORT_LOCK_SECONDS,
    TURN_STATE,
    Lease,
    LeaseLost,
    first_row,
    is_lock_timeout,
    limited_transaction,
    lock_parent,
    release_connection,
)
from sessions_app.engine.errors import MISSED_SCHEMA, SCHEMA_NOT_FULFILLED, WORKER_DIED, TurnFailure
from sessions_app.engine.jobs import JobOutcome, StopSignal
from sessions_app.engine.pubsub.sending import Drafter
from sessions_app.engine.requirements import Requirement, given_up, version_here
from sessions_app.engine.turns import end_turn
from sessions_app.engine.wake import ADVANCE
from sessions_app.features.remote.outbox import announce_progress
from sessions_app.models import Call, IllegalTransition, Runtime, Session, Turn

from . import commands
from .cache import Slot
from .checkpoints import checkpoint_rows
from .client_tools import with_client_tools
from .failures import Cancelled, FailedAdvance, HandBack
from .folder import SessionFolder
from .handover import Handover, loaded_at_checkpoint
from .output_schema import MAX_TRIES, Answer, AnswerFormat
from .recorder import Recorder
from .session_config import require_model, session_config
from .supervisor import ActiveRuntime, Supervisor

GRACE_SECONDS = 0.5  # in which a step may still end on a worker that is stopping


class Advance:
    """One advance. `recheck` is set when the turn may have been cancelled, or the lease lost."""

    def __init__(
        self,
        lease: Lease[Session],
        turn: Turn,
        slot: Slot,
        supervisor: Supervisor,
        stopping: StopSignal,
        recheck: threading.Event,
    ) -> None:
        self.lease, self.session, self.turn = lease, lease.row, turn
        self.slot, self.supervisor, self.stopping, self.recheck = slot, supervisor, stopping, recheck
        self.recorder = Recorder(turn, self.session.fence)
        self.resume_seconds: float | None = None
        self.has_runtime = False
        self.folder: SessionFolder | None = None
        self._place = ExitStack()  # holds the session's place in a runtime, and its folder

    def run(self) -> JobOutcome | None:
        """Reach the next checkpoint, which ends the lease or takes the next. Failing that, return what is to follow."""
        try:
            with self._place:
                return self._reach_checkpoint_or_recover()
        except Exception:
            self.recorder.flush_usage()
            raise

    def _reach_checkpoint_or_recover(self) -> JobOutcome | None:
        try:
            self._reach_checkpoint()
        except BaseException as error:
            progress = self.slot.conversation.progress if self.slot.conversation else TurnProgress()
            self.recorder.add(self.slot.conversation.break_off() if self.slot.conversation else [])
            self.slot.unload()  # it has moved past the checkpoint
            if isinstance(error, LeaseLost) or not isinstance(error, Exception):
                raise
            if not connection.in_atomic_block:
                close_old_connections()  # the error may have been the database's
            if self.folder and isinstance(error, Cancelled):
                self.folder.keep_after_cancel()
            outcome = FailedAdvance(self.session, self.turn, error, progress, self.has_runtime).outcome()
            with limited_transaction():
                self.lease.renew()
                self.recorder.give_up()
            return outcome
        return None

    def _reach_checkpoint(self) -> None:
        results = UndeliveredResults.of(self.turn) if self.session.journal_size else UndeliveredResults([], [])
        if approvals := commands.cut_short(results.calls):
            return self._park_on_commands(approvals)
        if results.calls and not results.ready:
            return release(self.lease)
        if self.session.attempts > options().MAX_ATTEMPTS:
            cause = self.session.last_error or "its worker died or froze each time."
            code = self.session.last_error_code or WORKER_DIED
            raise TurnFailure(f"Gave up after {options().MAX_ATTEMPTS} attempts: {cause}", code=code)
        if not (declared := registry.find(self.session.agent)):
            raise TurnFailure(
                f"{given_up(Requirement(ADVANCE, self.session.agent))} Restore it, then retry.", code="undeclared"
            )
        agent = mcp_listings.for_model(configured(declared, self.session), self.session)
        self.recorder.agent = agent = with_client_tools(agent, self.turn)
        require_model(agent)
        answer_format, active = AnswerFormat.of(self.turn, declared), self._runtime_for(agent)
        self.has_runtime = True
        config = replace(self._config_for(agent, active), answer_schema=answer_format.schema)
        handover = Handover(active.runtime, self.slot, self.session, config)
        if not results.complete and not handover.can_answer(results.calls):
            return release(self.lease)  # a follow-up message has to carry all the results at once
        self._begin(active.record)
        self.recheck.clear()  # it is set for any turn that is not running yet
        self.recorder.answered = {
            call.tool_call_id for call in results.ready if not call.builtin and kind_of(call).answers_its_request
        }
        conversation = handover.give(self.turn, answer_format, results, partial(self._use_approvals, results.ready))
        settled_at = max((call.terminal_event.created_at for call in results.ready), default=None)
        self.resume_seconds = (timezone.now() - settled_at).total_seconds() if settled_at else None
        while True:
            self._listen(conversation)
            # guard: a lost command is told of
            if not conversation.before_model and (word := conversation.lost_commands_notice):
                conversation.send(word)
                continue
            answer = None if (text := conversation.final_text) is None else answer_format.read(text)
            if not (answer and answer.problem) or self.turn.corrections + 1 >= MAX_TRIES:
                return self._commit(conversation, agent, results, answer)
            self.turn.corrections += 1
            conversation.send(answer_format.correction(answer))

    def _runtime_for(self, agent: Agent) -> ActiveRuntime:
        release_connection()
        try:
            return self._place.enter_context(self.supervisor.place_for(agent, str(self.session.id)))
        except Exception:
            self.lease.renew(refused_runtime=self.supervisor.refused)
            raise

    def _config_for(self, agent: Agent, active: ActiveRuntime) -> SessionConfig:
        """Restore the session's folder, if its agent has one, and return what the runtime is to be told."""
        protocol = active.runtime.protocol
        if not (agent.builtin_tools or agent.repo_instructions):
            return session_config(agent, protocol, None)
        folder = SessionFolder(agent, self.session, self.turn, protocol, self.slot.given, self._still_wanted)
        self._place.callback(folder.workspace.close)
        folder.open(loaded_at_checkpoint(self.slot, active.runtime, self.session))
        self.folder, self.recorder.workspace = folder, folder.workspace
        return session_config(agent, protocol, folder.access, folder.instructions())

    def _begin(self, runtime: Runtime) -> None:
        with limited_transaction():
            self.lease.write(runtime=runtime)  # guard: an advance begins under its fence
            self._mark_running()
            announce_progress(self.turn)

    def _mark_running(self) -> None:
        try:
            self.turn.move(Turn.State.RUNNING, started_at=self.turn.started_at or timezone.now())
        except IllegalTransition:
            raise HandBack from None  # guard: a cancelled turn does not begin

    def _use_approvals(self, ready: list[Call], conversation: Conversation) -> dict[Call, str]:
        """Get ready to run the approved commands. Returns the approvals that must not be used, each with the reason."""
        approved = [call for call in ready if call.builtin and call.terminal_event.ok]
        if not self.folder:
            return dict.fromkeys(approved, "The agent no longer has this tool.")
        refusals = {call: refusal for call in approved if (refusal := self.folder.refusal(call))}
        if approvals := commands.among(call for call in approved if call not in refusals):
            if self.stopping.is_set():
                raise HandBack
            self.folder.prepare_for(approvals, conversation)
            self.recorder.commands = {call.tool_call_id for call in approvals}
            with self._still_wanted():  # guard: the mark is made under the fence
                commands.mark_used(approvals)  # guard: an approval is marked as used
                self.recorder.flush()
        return refusals

    def _park_on_commands(self, approvals: list[Call]) -> None:
        with limited_transaction():
            release(self.lease)
            self._mark_running()
            self.turn.move(Turn.State.PARKED)
            for approval in approvals:
                commands.stand_in_for(approval, self.turn)

    def _listen(self, conversation: Conversation) -> None:
        drafter, began = Drafter(self.session), time.monotonic()
        release_connection()
        for events in conversation.run(options().INACTIVITY_SECONDS):
            drafter.hear(events)
            if self.folder:
                self.folder.hear(events)
            self.recorder.add(events)
            if self.turn.steps + conversation.progress.steps > options().MAX_STEPS:
                limit = f"the limit of {options().MAX_STEPS} model steps (MAX_STEPS)"
                raise TurnFailure(f"The turn reached {limit}.", code="max_steps")
            self._leave_unknown_tools(conversation, events)  # guard: a step with another worker's tool is left
            if self.recorder.is_due or self.recheck.is_set():
                self._flush_entries()
            if time.monotonic() - began >= GRACE_SECONDS and self._must_hand_back(conversation):
                raise HandBack
            release_connection()
        self.turn.steps += conversation.progress.steps

    def _flush_entries(self) -> None:
        """Flush the recorder. If a host's transaction has the session locked, that is put off, and the work goes on."""
        self.recheck.clear()
        try:
            with self._still_wanted(SHORT_LOCK_SECONDS):
                self.recorder.flush()
        except OperationalError as error:
            if not is_lock_timeout(error):  # guard: an advance outlasts a lock
                raise
            self.recorder.put_off()

    def _must_hand_back(self, conversation: Conversation) -> bool:
        # guard: a stopping worker waits for a command
        return self.stopping.is_overdue() if conversation.is_running_builtin else self.stopping.is_set()

    def _leave_unknown_tools(self, conversation: Conversation, events: list[Event]) -> None:
        """Fail this attempt if the model calls a tool that only other workers declare.

        The model may know a tool from an earlier step, on a worker with newer code. The last attempt goes on.
        """
        for name in (name for event in events for name in event.called_tools if not conversation.config.offers(name)):
            requirement = Requirement(ADVANCE, self.session.agent, name)
            has_attempts = self.session.attempts < options().MAX_ATTEMPTS
            if has_attempts and not requirement.is_declared_here() and requirement.is_declared_by_a_worker():
                self.lease.renew(unfit_version=version_here(self.session.agent))
                raise TurnError(f"The model called {name}, which only other workers declare.", transient=True)

    @contextmanager
    def _still_wanted(self, lock_seconds: float = LOCK_SECONDS) -> Iterator[None]:
        """Open a transaction in which the lease is ours, and the turn is not cancelled."""
        with limited_transaction(lock_seconds):
            self.lease.renew()  # guard: events are stored under the fence
            self._raise_if_cancelled()  # guard: a cancel is noticed while the model works
            yield
        release_connection()

    def _commit(
        self, conversation: Conversation, agent: Agent, results: UndeliveredResults, answer: Answer | None
    ) -> None:
        if self.folder:
            self.folder.capture_rest(conversation)
        plans = self._plan_new_calls(conversation, agent, results)
        handed = [call.request_id for call in results.ready + results.left_over]
        piece = conversation.journal.content[self.session.journal_size :]
        rows = checkpoint_rows(self.session, piece, conversation.notes.take_unsaved(), self.resume_seconds)
        rows += self.recorder.batches(piece)
        end_lease: Callable[..., None]
        if not conversation.before_model:
            end_lease = release
        elif self._must_hand_back(conversation):
            end_lease = partial(release, due_at=Now())
        else:  # this worker keeps the session: a command that runs in the background lives in its runtime
            end_lease = take_next_lease
        with limited_transaction(options().INACTIVITY_SECONDS):  # a long wait, since the step's work is at stake
            if not conversation.before_model and conversation.journal.answer is not None:
                lock_parent(self.session)  # guard: a child's answer locks its parent first
            # guard: a checkpoint is committed under the fence
            end_lease(self.lease, journal_size=len(conversation.journal.content), checkpoint_fence=self.session.fence)
            self._raise_if_cancelled()  # guard: a cancel is noticed at the commit
            self.recorder.commit(rows)
            if self.folder:
                self.folder.end_commands(conversation)
            if handed:
                Call.objects.filter(session=self.session, request_id__in=handed, is_superseded=False).update(
                    handed_over_at=timezone.now()
                )
            if conversation.before_model or self.turn.before_model:
                self.turn.move(Turn.State.RUNNING, before_model=conversation.before_model, **self._counts())
            if not conversation.before_model:
                self._park_or_end(answer, plans)
        if conversation.left_background:  # guard: a background command's session is unloaded
            self.slot.unload()  # or the command's end would set the model going, outside any turn
        self.slot.keep(self.session.fence, awaits_handler=any(plan.kind == Call.Kind.TOOL for plan in plans))

    def _plan_new_calls(self, conversation: Conversation, agent: Agent, results: UndeliveredResults) -> list[CallPlan]:
        waiting = conversation.waiting
        withheld = [call for call in results.calls if call not in results.ready]
        if dropped := [call.name for call in withheld if call.request_id not in waiting]:
            raise TurnError(f"The Copilot runtime gave up waiting for {', '.join(dropped)}.", transient=True)
        known = {call.request_id for call in withheld}
        new = [request for request in waiting.values() if request.id not in known]
        if self.folder:
            self.folder.raise_unless_it_may_run(use.name for use in conversation.journal.unfinished)
        plans: list[CallPlan] = []
        for request in new:
            if plans and agent.approval_rule and self.stopping.is_set():  # each ruling may take its whole time limit
                raise HandBack
            plans.append(plan_request(request, agent, self.session, conversation.journal.uses(request.tool_call_id)))
        return plans

    def _park_or_end(self, answer: Answer | None, plans: list[CallPlan]) -> None:
        if answer is None:
            self.turn.move(Turn.State.PARKED, **self._counts())
            for plan in plans:
                create_call(self.turn, plan)
            announce_progress(self.turn)
        elif answer.problem:
            error = f"{SCHEMA_NOT_FULFILLED}: after {MAX_TRIES} tries, {answer.problem}"
            end_turn(self.turn, Turn.State.FAILED, output=answer.output, error=error, code=MISSED_SCHEMA)
        else:
            end_turn(self.turn, Turn.State.COMPLETED, output=answer.output)

    def _counts(self) -> dict[str, int]:
        return {"steps": self.turn.steps, "corrections": self.turn.corrections}

    def _raise_if_cancelled(self) -> None:
        """Raise `Cancelled` if the turn's state has changed.

        Call after a write through the lease: that locks the session, so no cancel can follow before the commit.
        """
        if first_row(TURN_STATE, self.turn.pk) != (self.turn.state,):
            raise Cancelled
