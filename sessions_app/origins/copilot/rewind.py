"""Taking back the end of a conversation, to answer a prompt again or to change it.

The turns stay, with their events and their usage, and are marked as replaced. The model and the transcript lose them.
A tool's call that may have taken effect is never taken back, so the model cannot repeat one that it has forgotten.
"""

import json
import zlib
from collections.abc import Sequence
from itertools import takewhile

from django.db.models import Max

from sdk_bridge.copilot.journal import Journal
from sessions_app.agents import ask_user
from sessions_app.declarations import registry
from sessions_app.engine import files
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.results import UndeliveredResults, fitted_results
from sessions_app.engine.db import limited_transaction, locked
from sessions_app.engine.errors import Conflict
from sessions_app.engine.sessions import add_or_find_turn, add_turn
from sessions_app.engine.wake import mark_due
from sessions_app.models import Call, EventBatch, Session, Turn
from sessions_app.redaction import hide_secrets_of, redaction_scope

from .checkpoints import StoredConversation
from .raw_events import events_of
from .translation import STEP_START


def edit_prompt(turn: Turn, prompt: str, attachments: Sequence[files.ReadAttachment]) -> Turn:
    """Replace this turn, and all after it, with a new turn that has this prompt."""
    with limited_transaction():
        turns = _locked_turns_from(turn)
        journal = _StoredJournal(turns[0].session)
        _take_back(turns, journal)
        journal.save()
        return add_or_find_turn(turn.session_id, prompt, attachments=attachments)[0]


def regenerate(turn: Turn) -> Turn:
    """Have the model answer this turn's prompt again, in a new turn. Later prompts are taken back.

    If tools were called for it, their results stay, and the new turn has no prompt: it goes on from those results.
    """
    with limited_transaction():
        turns = _locked_turns_from(turn)
        answering = [turns[0], *takewhile(lambda each: not each.has_prompt, turns[1:])]
        has_calls = Call.objects.filter(turn__in=answering).exists()
        if not (has_calls and (answering[-1].state == Turn.State.COMPLETED or _first_effect(answering))):
            return edit_prompt(turn, turn.prompt, [files.ReadAttachment(each) for each in turn.attachments.defer(None)])
        journal = _StoredJournal(session := turns[0].session)
        _take_back(turns[len(answering) :], journal)
        Turn.objects.filter(pk=answering[-1].pk).update(replaced=Turn.Replaced.ANSWER)
        number = session.turns.aggregate(last=Max("number"))["last"] + 1
        new = add_turn(session, number, "", before_model=True)
        journal.cut_answer()
        journal.add_results(UndeliveredResults.of(new).left_over)
        journal.save()
        mark_due(session.id)
        return new


def _locked_turns_from(turn: Turn) -> list[Turn]:
    """Lock the session, and return this turn and the later ones that have not been taken back."""
    turn = locked(turn)  # guard: a rewind locks the session
    if turn.session.turns.open().exists():
        raise Conflict("The agent is still at work. Stop it, or wait for it, and then try again.")
    if turn.replaced == Turn.Replaced.TURN:
        raise Conflict("That message has been replaced meanwhile. This is the conversation as it is now.")
    return [turn, *turn.session.turns.filter(number__gt=turn.number).exclude(replaced=Turn.Replaced.TURN)]


def _take_back(turns: list[Turn], journal: "_StoredJournal") -> None:
    if call := _first_effect(turns):
        raise Conflict(
            f"The conversation cannot go back to that message, since the tool {call.name} has run after it. "
            "Send a new message instead."
        )
    journal.cut_turns(turns)
    Turn.objects.filter(pk__in=[turn.pk for turn in turns]).update(replaced=Turn.Replaced.TURN)


def _first_effect(turns: list[Turn]) -> Call | None:
    calls = Call.objects.filter(turn__in=turns).select_related("terminal_event", "session")
    return next(filter(_may_have_taken_effect, calls), None)


def _may_have_taken_effect(call: Call) -> bool:
    """Whether a settled call may have changed anything.

    An idempotent tool counts too, since a new call of it would get a new idempotency key.
    """
    if call.is_approval:
        return bool(call.builtin and call.terminal_event.ok)  # any other tool has a call of its own after it
    if kind_of(call).runs_handler:
        agent = registry.find(call.session.agent)
        return bool(call.started_at) and not (agent and agent.tool_named(call.name) is ask_user)
    return not kind_of(call).needs_person


class _StoredJournal:
    """A session's journal, to be cut short by a checkpoint of its own. Hold the session's lock."""

    def __init__(self, session: Session) -> None:
        session.fence += 1  # a worker that holds the session has the old journal in hand, so it loses its lease
        self._session = session
        self._content = StoredConversation(session).journal.content
        self._kept = len(self._content)

    def cut_turns(self, turns: list[Turn]) -> None:
        """Cut just before the first of these turns' prompts. A turn that reached no checkpoint is not in it."""
        for batch in EventBatch.objects.filter(session=self._session, turn__in=turns, is_kept=True):
            if prompt := next((event for event in events_of(batch) if event.type == "user.message"), None):
                self._cut_before_last("id", prompt.journal_id)
                self._session.checkpoints.filter(fence__gte=batch.fence).update(notes=None)
                return

    def cut_answer(self) -> None:
        """Cut just before the last model request, if that gave a final answer."""
        if Journal(self._content).answer is not None:
            self._cut_before_last("type", STEP_START)

    def add_results(self, calls: list[Call]) -> None:
        """End the calls that a cancelled or failed turn left open in the journal."""
        with redaction_scope():
            hide_secrets_of(self._session)
            results = {call.tool_call_id: result for call, result in zip(calls, fitted_results(calls), strict=True)}
        (journal := Journal(self._content)).close(results)
        self._content = journal.content

    def save(self) -> None:
        session, kept = self._session, self._kept
        session.checkpoints.create(fence=session.fence, cut_at=kept, piece=zlib.compress(self._content[kept:], 1))
        Session.objects.filter(pk=session.pk).update(
            journal_size=len(self._content), fence=session.fence, checkpoint_fence=session.fence, lease_until=None
        )

    def _cut_before_last(self, field: str, value: str) -> None:
        lines = self._content.split(b"\n")[:-1]
        for number in reversed(range(len(lines))):
            if json.loads(lines[number]).get(field) == value:
                self._content = b"".join(line + b"\n" for line in lines[:number])
                self._kept = len(self._content)
                return
        raise Conflict("The stored conversation cannot be taken back to that message. Send a new message instead.")
