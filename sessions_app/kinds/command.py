"""An approved built-in tool that was started, in an advance that reached no checkpoint.

A command that ends normally has only its approval. This call is made afterwards, by `origins/copilot/commands.py`.
"""

from django.utils import timezone

from sessions_app.engine.calls.job import OUTCOME_UNKNOWN
from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.engine.calls.settle import settle
from sessions_app.logs import logger
from sessions_app.models import Call, TerminalEvent

RUN_AGAIN = "It may have taken effect. An operator had it run again, under the same approval."


class CommandWords(CallWords):
    label, opening = "Command", "was cut short"
    outcomes = "succeeded", "cut short"  # and not "failed": it may have taken effect
    waiting = (
        "It was cut short, so it may have taken effect. Find out, then resolve it or run it again. "
        "What it changed in the session's folder is undone either way."
    )


class CommandKind(CallKind):
    name, words = "command", CommandWords()
    starts_at_once = True
    is_wait = False
    answers_its_request = False  # the runtime asks only for a permission

    def on_open(self, call: Call) -> None:
        logger.warning(OUTCOME_UNKNOWN, call.session_id, call.id, call.name)

    def run_again(self, call: Call, actor: str) -> bool:
        """Make its approval unused again. This call gives up its request, since the next run may need a call too."""
        settle(call, TerminalEvent.Source.OPERATOR, ok=False, output=RUN_AGAIN, actor=actor)
        Call.objects.filter(pk=call.pk).update(is_superseded=True, handed_over_at=timezone.now())
        Call.objects.filter(turn=call.turn_id, request_id=call.request_id, is_superseded=False).update(started_at=None)
        return True
