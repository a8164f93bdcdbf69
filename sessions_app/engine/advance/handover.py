"""Restoring a session into a runtime, and giving it the next prompt or the results that it waits for."""

from collections.abc import Iterable

from sdk_bridge.copilot.config import SessionConfig
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.runtime import Runtime
from sessions_app.models import Call, Session, Turn

from . import output_schema
from .cache import Slot
from .checkpoints import StoredConversation
from .results import RESULT_FOLLOWS, UndeliveredResults, answers, fitted_results, follow_up


class Handover:
    def __init__(self, runtime: Runtime, slot: Slot, session: Session, config: SessionConfig) -> None:
        self._runtime, self._slot, self._session, self._config = runtime, slot, session, config
        self._stored = StoredConversation(session)
        if (loaded := slot.conversation) and not self._is_current(loaded):
            slot.unload()  # a resume would keep the stale copy and ignore our journal

    def can_answer(self, calls: Iterable[Call]) -> bool:
        """The runtime has these calls' requests open, or can restore them."""
        if self._slot.conversation:
            return True
        restorable = self._stored.journal.requests if self._runtime.protocol.restores_calls else {}
        return all(call.request_id in restorable for call in calls)

    def give(self, turn: Turn, results: UndeliveredResults) -> Conversation:
        if turn.before_model:
            self._load().go_on()
        elif not results.calls:
            endings = zip(results.left_over, fitted_results(results.left_over), strict=True)
            if results.left_over or (self._slot.conversation and self._slot.conversation.before_model):
                self._slot.unload()  # it still waits for the turn before
                self._stored.journal.close({call.tool_call_id: result for call, result in endings})
            self._load().send(output_schema.prompt(turn))
        elif self.can_answer(results.calls):
            for call, answer in zip(results.ready, answers(results.ready), strict=True):
                self._load().answer(call.request_id, answer)
        else:
            self._stored.journal.close({call.tool_call_id: RESULT_FOLLOWS for call in results.calls})
            self._load().send(follow_up(results.calls))
        return self._load()

    def _is_current(self, loaded: Conversation) -> bool:
        """The journal only grows, and only a committed copy stays loaded, so its size names a checkpoint."""
        here = (self._runtime, self._config, self._session.journal_size)
        return (loaded.runtime, loaded.config, len(loaded.journal.content)) == here and not loaded.compacted

    def _load(self) -> Conversation:
        if not self._slot.conversation:
            journal, notes = self._stored.journal, self._stored.notes()
            self._slot.conversation = Conversation(self._runtime, str(self._session.id), self._config, journal, notes)
        return self._slot.conversation
