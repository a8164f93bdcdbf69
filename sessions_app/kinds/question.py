"""A question that a handler returned as `Ask`, or that a remote agent asks. Its asker gets a person's answer."""

import unicodedata
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.copilot.events import ToolResult
from sdk_bridge.remote import Question
from sessions_app.engine import limits
from sessions_app.engine.calls.kind import Answering, CallKind, CallWords
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.errors import InvalidInput
from sessions_app.features.remote.caller import pass_on_decision
from sessions_app.features.remote.outbox import announce_progress
from sessions_app.models import Call, TerminalEvent


class QuestionWords(CallWords):
    label, output_label, opening, suffix = "Question", "Answer", "asks a question", " (question)"
    outcomes = "answered", "failed"
    waiting = "It waits for a person to answer its question."

    def subject(self, call: Call) -> list[tuple[str, Any]]:
        return [("Question", call.question), *([("Choices", "\n".join(call.choices))] if call.choices else [])]


class QuestionAnswering(Answering):
    def interrupt(self, call: Call) -> dict[str, Any]:
        schema = {"type": "string", **({"enum": call.choices} if call.choices else {})}
        return {"reason": "input_required", "message": call.question, "response_schema": schema}

    def read_resume(self, call: Call, payload: Any, *, is_cancelled: bool) -> tuple[bool, Any]:
        if is_cancelled:
            return False, "The user chose not to answer."
        limits.check_answer(payload)
        return True, _chosen(payload, call.choices) if call.choices else payload

    def in_words(self, call: Call) -> Question:
        return Question(str(call.id), call.question, tuple(call.choices or ()))


class QuestionKind(CallKind):
    name, words = "question", QuestionWords()
    deadline_setting = "APPROVAL_DEADLINE_SECONDS"
    answering = QuestionAnswering()
    wrong_decision = "{name} has asked a question. Answer it."
    decisions = frozenset({"answer"})
    needs_person = True

    def on_open(self, call: Call) -> None:
        announce_progress(call.turn)

    def decide(self, call: Call, *, ok: bool, output: Any, actor: str) -> bool:
        if ok and call.choices and call.is_open:
            output = _chosen(output, call.choices)
        return settle(call, TerminalEvent.Source.OPERATOR, ok=ok, output=output, actor=actor)

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        pass_on_decision(call, event)
        announce_progress(call.turn)

    def result(self, call: Call) -> ToolResult:
        if call.terminal_event.source == TerminalEvent.Source.DEADLINE:
            return ToolResult("The question timed out: nobody answered it.", ok=False)
        return super().result(call)


def _chosen(answer: str, choices: list[str]) -> str:
    """Return the choice that an answer names, as it was offered.

    Letter case and spaces matter only where two choices differ by them.
    """
    alike = [choice for choice in choices if _folded(choice) == _folded(answer)]
    if answer not in choices and len(alike) != 1:
        raise InvalidInput(f"The answer has to be one of {jsontext.dumps(choices)}. The question stays open.")
    return answer if answer in choices else alike[0]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.removeprefix("\ufeff").split())).casefold()
