"""Running an approved command once. A command is any use of a built-in tool that may change something.

Its approval is marked as used before the runtime gets it, and the next checkpoint holds its result. So an approval
that is used and not yet handed over means that an advance was cut short in between.
"""

from collections.abc import Iterable

from django.utils import timezone

from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.plan import CallPlan, KnownOutcome
from sessions_app.features.workspaces.notices import undone
from sessions_app.features.workspaces.workspace import store_notice
from sessions_app.models import Call, Entry, TerminalEvent, Turn

ONLY_READ = {"glob", "grep", "rg", "view", "web_fetch"}


def among(approvals: Iterable[Call]) -> list[Call]:
    """Return the approvals of built-in tools that are for commands."""
    return [call for call in approvals if call.name not in ONLY_READ]


def mark_used(approvals: list[Call]) -> None:
    Call.objects.filter(pk__in=[call.pk for call in approvals]).update(started_at=timezone.now())


def cut_short(undelivered: Iterable[Call]) -> list[Call]:
    """Return the approvals that were used by an advance that reached no checkpoint."""
    return [call for call in undelivered if call.builtin and call.started_at]


def stand_in_for(approval: Call, turn: Turn) -> None:
    """Open a command call for a used approval.

    The call has the command's recorded result, or else waits for an operator.
    """
    request = approval.request_id, approval.tool_call_id, approval.name, approval.arguments
    outcome = _recorded_outcome(approval, turn)  # guard: a command's recorded end is its result
    if not outcome:
        store_notice(turn, undone(approval.name, approval.arguments))
    create_call(turn, CallPlan(Call.Kind.COMMAND, *request, state=Call.State.UNKNOWN, outcome=outcome))


def _recorded_outcome(approval: Call, turn: Turn) -> KnownOutcome | None:
    """Return the command's output, if the advance that was cut short had stored it."""
    outputs = turn.entries.filter(kind=Entry.Kind.OUTPUT, created_at__gte=approval.started_at)
    for data in outputs.values_list("data", flat=True):
        if data["use"] == approval.tool_call_id:
            return KnownOutcome(TerminalEvent.Source.HANDLER, data["ok"], data["output"])
    return None
