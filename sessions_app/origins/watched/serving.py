"""Serving a watched tool call: making it one of Layover's own, whose handler a worker runs.

The caller holds the session's lock.
"""

from dataclasses import replace

from django.db.models import QuerySet

from sdk_bridge.copilot.events import PermissionRequest, ToolUse
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.plan import CallPlan, KnownOutcome
from sessions_app.models import Call, Entry, TerminalEvent

from .models import WatchedCall
from .writer import SessionWriter

STEPS_LOOKED_AT = 20


def serve(writer: SessionWriter, watched: Call, plan: CallPlan) -> None:
    """Replace a recorded call with a served one, which takes over its row."""
    if not writer.calls.unfinished().open().filter(pk=watched.pk, watched__mode=WatchedCall.Mode.RECORDED).exists():
        return
    earlier = _supersede(ended_requests(watched, plan.request_id))
    # A request that was restored was not announced, so the call has had another id until now.
    Call.objects.filter(pk=watched.pk).update(request_id=plan.request_id)
    kept = {name: getattr(watched, name) for name in ("id", "number", "created_at")}
    if earlier and earlier.watched.is_served and earlier.started_at:
        call = create_call(watched.turn, _without_second_run(earlier, plan), **kept)
        Call.objects.filter(pk=call.pk).update(due_at=None, started_at=earlier.started_at)
    else:
        create_call(watched.turn, plan, **kept)


def uses_of(call: Call) -> list[ToolUse]:
    """Return the model's tool uses that have this call's id, from the latest reply that has any.

    Sub-agents' replies may have followed that one.
    """
    steps = Entry.objects.filter(turn=call.turn_id, kind=Entry.Kind.REPLY).order_by("-id")
    for step in steps.values_list("data", flat=True)[:STEPS_LOOKED_AT]:
        if asked := [each for each in step["uses"] if each["id"] == call.tool_call_id]:
            return [ToolUse(call.tool_call_id, each["name"], each["arguments"]) for each in asked]
    return []


def ask_again(writer: SessionWriter, use: Call, request: PermissionRequest) -> None:
    """Reopen a permission that has ended here and is still open on the server.

    The server does not announce again the requests that a session had when it was loaded.
    """
    if _supersede(ended_requests(use, request.id)):
        writer.calls.ask_permission(request, use.created_at)


def ended_requests(use: Call, request_id: str) -> QuerySet[Call]:
    """Select the session's settled calls for this request.

    The server has such a request open again if the client program came back late, or if the server lost its end.
    """
    return Call.objects.filter(
        session=use.session_id, request_id=request_id, state=Call.State.SETTLED, is_superseded=False
    )


def _supersede(calls: QuerySet[Call]) -> Call | None:
    """Mark calls as superseded, so that the next one can have their request. Returns the last."""
    found = list(calls.select_related("terminal_event").order_by("turn__number", "number"))
    for call in found:
        Call.objects.filter(pk=call.pk).update(is_superseded=True)
        call.watched.write(sending="")
    return found[-1] if found else None


def _without_second_run(earlier: Call, plan: CallPlan) -> CallPlan:
    """Adjust a plan so that a handler that has already started for this request does not start again.

    The new call gets the earlier one's outcome, or is marked as unknown.
    """
    event, plan = earlier.terminal_event, replace(plan, kind=Call.Kind.TOOL, time_limit=plan.policy.tool_time_limit)
    if not event.cut_short and event.source != TerminalEvent.Source.SERVER:
        output = kind_of(earlier).result(earlier).text if event.ok and kind_of(earlier).is_wait else event.output
        return replace(plan, outcome=KnownOutcome(TerminalEvent.Source(event.source), event.ok, output))
    if (late := earlier.kept_result) and "wait" not in late:
        return replace(plan, outcome=KnownOutcome(TerminalEvent.Source.HANDLER, late["ok"], late["output"]))
    return replace(plan, state=Call.State.UNKNOWN, outcome=None)
