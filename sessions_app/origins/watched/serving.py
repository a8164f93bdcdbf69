"""Making a watched tool call one of Layover's own, whose handler a worker runs. The caller holds the session's lock."""

from dataclasses import replace

from django.db.models import QuerySet

from sdk_bridge.copilot.events import PermissionRequest
from sdk_bridge.copilot.journal import ToolUse
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.plan import CallPlan, KnownOutcome
from sessions_app.models import Call, Entry, TerminalEvent

from .models import WatchedCall
from .transcript import SessionWriter

STEPS_LOOKED_AT = 20


def serve(transcript: SessionWriter, watched: Call, plan: CallPlan) -> None:
    """The served call takes the watched one's row."""
    if not transcript.calls.unfinished().open().filter(pk=watched.pk, watched__mode=WatchedCall.Mode.RECORDED).exists():
        return
    earlier = _release(ended_requests(watched, plan.request_id))
    # A request that was restored was not announced, so the call has had another id until now.
    Call.objects.filter(pk=watched.pk).update(request_id=plan.request_id)
    kept = {name: getattr(watched, name) for name in ("id", "number", "created_at")}
    call = create_call(watched.turn, _after(earlier, plan), **kept)
    if earlier and earlier.watched.is_served and earlier.started_at:
        Call.objects.filter(pk=call.pk).update(due_at=None, started_at=earlier.started_at)


def uses_of(call: Call) -> list[ToolUse]:
    """The calls with this one's id, in the latest step that has any. Sub-agents' steps may have followed it."""
    steps = Entry.objects.filter(turn=call.turn_id, kind=Entry.Kind.REPLY).order_by("-id")
    for step in steps.values_list("data", flat=True)[:STEPS_LOOKED_AT]:
        if asked := [each for each in step["uses"] if each["id"] == call.tool_call_id]:
            return [ToolUse(call.tool_call_id, each["name"], each["arguments"]) for each in asked]
    return []


def ask_again(transcript: SessionWriter, use: Call, request: PermissionRequest) -> None:
    """A request that a session had when it was loaded is not announced again."""
    if _release(ended_requests(use, request.id)):
        transcript.calls.ask_permission(request, use.created_at)


def ended_requests(use: Call, request_id: str) -> QuerySet[Call]:
    """A request that has ended here is open again if its owner came back late, or its server lost the end of it."""
    return Call.objects.filter(
        session=use.session_id, request_id=request_id, state=Call.State.SETTLED, is_superseded=False
    )


def _release(calls: QuerySet[Call]) -> Call | None:
    """Mark calls as superseded, so that the next one can have their request. Returns the last."""
    found = list(calls.select_related("terminal_event").order_by("turn__number", "number"))
    for call in found:
        Call.objects.filter(pk=call.pk).update(is_superseded=True)
        call.watched.write(sending="")
    return found[-1] if found else None


def _after(earlier: Call | None, plan: CallPlan) -> CallPlan:
    """A handler that has been started for this request is not started again."""
    if not earlier or not earlier.watched.is_served or not earlier.started_at:
        return plan
    event, plan = earlier.terminal_event, replace(plan, kind=Call.Kind.TOOL, time_limit=plan.policy.tool_time_limit)
    if not event.cut_short and event.source != TerminalEvent.Source.SERVER:
        output = kind_of(earlier).result(earlier).text if event.ok and kind_of(earlier).is_wait else event.output
        return replace(plan, outcome=KnownOutcome(TerminalEvent.Source(event.source), event.ok, output))
    if (late := earlier.kept_result) and "wait" not in late:
        return replace(plan, outcome=KnownOutcome(TerminalEvent.Source.HANDLER, late["ok"], late["output"]))
    return replace(plan, state=Call.State.UNKNOWN, outcome=None)
