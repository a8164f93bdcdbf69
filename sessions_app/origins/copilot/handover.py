"""Restoring a session into a runtime, and giving it the next prompt or the results that it waits for."""

from collections.abc import Callable, Iterable
from functools import partial

from sdk_bridge.copilot.config import SessionConfig
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.events import Answer, Decision, ToolResult
from sdk_bridge.copilot.runtime import Runtime
from sessions_app.engine import files
from sessions_app.engine.calls.kind import denial
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.results import RESULT_FOLLOWS, UndeliveredResults, fitted_results, follow_up
from sessions_app.engine.db import release_connection
from sessions_app.models import Call, Session, Turn

from .cache import Slot
from .checkpoints import StoredConversation
from .output_schema import AnswerFormat
from .prompts import prompt_of

# Called when the session is loaded, and nothing is left to do but to answer it. Returns approvals to refuse, and why.
BeforeAnswers = Callable[[Conversation], dict[Call, str]]


def loaded_at_checkpoint(slot: Slot, runtime: Runtime, session: Session) -> Conversation | None:
    """Return the slot's conversation if it is at the session's last checkpoint, and otherwise unload it."""
    loaded = slot.conversation
    if loaded and (loaded.compacted or (loaded.runtime, slot.fence) != (runtime, session.checkpoint_fence)):
        slot.unload()  # a resume would keep the stale copy and ignore our journal
    return slot.conversation


def _answer_to(call: Call, result: ToolResult) -> Answer:
    """Return what a runtime gets that still has the call's request open. A built-in tool's takes only a decision."""
    if not call.builtin:
        return result
    return Decision(True) if call.terminal_event.ok else Decision(False, denial(call))


class Handover:
    def __init__(self, runtime: Runtime, slot: Slot, session: Session, config: SessionConfig) -> None:
        self._runtime, self._slot, self._session, self._config = runtime, slot, session, config
        self._stored = StoredConversation(session)
        if (loaded := loaded_at_checkpoint(slot, runtime, session)) and loaded.config != config:
            slot.unload()

    def can_answer(self, calls: Iterable[Call]) -> bool:
        """Whether the runtime has these calls' requests open, or can restore them."""
        if self._slot.conversation:
            return True
        restorable = self._stored.journal.requests if self._runtime.protocol.restores_calls else {}
        return all(call.request_id in restorable for call in calls)

    def give(
        self, turn: Turn, answer_format: AnswerFormat, results: UndeliveredResults, before_answers: BeforeAnswers
    ) -> Conversation:
        """Load the session, and give it the turn's prompt or the results that it waits for."""
        if turn.before_model:
            self._load().go_on()
        elif not results.calls:
            endings = zip(results.left_over, fitted_results(results.left_over), strict=True)
            if results.left_over or (self._slot.conversation and self._slot.conversation.before_model):
                self._slot.unload()  # it still waits for the turn before
                self._stored.journal.close({call.tool_call_id: result for call, result in endings})
            self._load().send(prompt_of(turn, self._session) + answer_format.instruction)
        elif self.can_answer(results.calls):
            self._answer(results.ready, before_answers)
        else:
            self._stored.journal.close({call.tool_call_id: RESULT_FOLLOWS for call in results.calls})
            self._load().send(follow_up(results.calls))
        return self._load()

    def _answer(self, calls: list[Call], before_answers: BeforeAnswers) -> None:
        results = list(zip(calls, fitted_results(calls), strict=True))
        answers = [(call, result) for call, result in results if kind_of(call).answers_its_request]
        if written := {call.tool_call_id: result for call, result in results if not kind_of(call).answers_its_request}:
            self._slot.unload()
            self._stored.journal.close_only(written)
        conversation = self._load()
        refusals = before_answers(conversation)
        order = {use.tool_call_id: number for number, use in enumerate(conversation.journal.unfinished)}
        for call, result in sorted(answers, key=lambda answer: order.get(answer[0].tool_call_id, 0)):
            refusal = Decision(False, refusals[call]) if call in refusals else None
            conversation.answer(call.request_id, refusal or _answer_to(call, result))
        if not answers:
            conversation.go_on()

    def _load(self) -> Conversation:
        release_connection()
        if not self._slot.conversation:
            journal, notes = self._stored.journal, self._stored.notes()
            session_id, load_files = str(self._session.id), partial(files.load_for_model, self._session.id)
            self._slot.conversation = Conversation(
                self._runtime, session_id, self._config, journal, notes, load_files, files.note_refusal
            )
        return self._slot.conversation
