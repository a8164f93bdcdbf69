"""A callee's questions, which become question calls under the remote call. At most one is open at a time."""

from django.utils import timezone

from sdk_bridge.providers.window import cut
from sdk_bridge.remote import Question
from sessions_app.declarations import waits
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.origin import origin_of
from sessions_app.engine.calls.plan import CallPlan
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.db import limited_transaction, locked
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import storable

from .approvals import MAX_APPROVALS, withdraw

NO_WORDS = "The remote agent needs more input, and did not say what."


def note_question(call: Call, question: Question | None) -> None:
    """Open a call for the question that the callee is asking now, and withdraw any other.

    A callee may still show a question after it has got the answer. That one is not asked again.
    """
    asked = call.sub_calls.filter(kind=Call.Kind.QUESTION).exclude(terminal_event__source=TerminalEvent.Source.CANCEL)
    if not (question or asked.open().exists()):
        return
    with limited_transaction():
        call = locked(call)  # guard: only an open call gets a question
        same = [each for each in asked if question and question.is_same_as(each.tool_call_id)]
        for each in asked.open():
            if each not in same:
                withdraw(each)
        if question and not same:
            _ask(call, question.key, question.text or NO_WORDS, list(question.choices))


def ask_again(asked: Call, refusal: str) -> None:
    """Ask a question again, with the reason why the callee has refused its answer."""
    with limited_transaction():
        call = locked(Call.objects.get(sub_calls=asked))  # guard: only an open call gets a question again
        Call.objects.filter(pk=asked.pk).update(handed_over_at=timezone.now())
        _ask(
            call,
            asked.tool_call_id,
            f"{asked.question}\n\nThe remote agent refused an answer. {refusal}",
            asked.choices,
        )


def _ask(call: Call, key: str, text: str, choices: list[str] | None) -> None:
    if not call.is_open:
        return
    if (number := call.sub_calls.count()) >= MAX_APPROVALS:
        record_progress(call, "input_required", "", {"message": f"It asks more than {MAX_APPROVALS} questions."})
        return
    plan = CallPlan(Call.Kind.QUESTION, f"{call.id}/{number}", key, call.name, {}, parent=call)
    text = cut(storable(text), waits.MAX_QUESTION_CHARACTERS)
    create_call(call.turn, plan, question=text, choices=_usable(choices), started_at=timezone.now())
    origin_of(call).go_on(call.session_id)  # the advance tells the session's followers of the question


def _usable(choices: list[str] | None) -> list[str] | None:
    try:
        return list(waits.Ask("?", choices=storable(choices or [])).choices) or None
    except ValueError:
        return None
