"""A tool's call: a worker runs the handler, and what that returns is the result."""

from django.db.models.functions import Now

from sdk_bridge.copilot.events import ToolResult
from sessions_app.engine.calls.handler_results import as_result, store_returned
from sessions_app.engine.calls.handlers import run_handler
from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.engine.db import Lease
from sessions_app.engine.jobs import JobOutcome
from sessions_app.engine.wake import RUN_TOOL, wake
from sessions_app.models import Call


class ToolWords(CallWords):
    def why(self, call: Call) -> str:
        if call.state == Call.State.UNKNOWN:
            cause = f"{call.last_error[:300]} So" if call.last_error else "Its worker died or froze, so"
            return f"{cause} it may have taken effect. Find out, then resolve it or run it again."
        if call.state == Call.State.RUNNING:
            return "Its handler has returned." if call.kept_result else "Its handler is running."
        if call.last_error:
            return f"It waits for another try. {call.last_error[:300]}"
        return "It waits for a worker to run its handler" + (" again." if call.attempts else ".")


class ToolKind(CallKind):
    name, words = "tool", ToolWords()
    runs_handler = True
    is_wait = False

    def prepare(self, call: Call) -> None:
        call.due_at = Now()

    def on_open(self, call: Call) -> None:
        wake(RUN_TOOL, call.id)

    def run(self, lease: Lease[Call]) -> JobOutcome | None:
        return run_handler(lease, read=as_result, on_return=store_returned)

    def is_safe_to_repeat(self, call: Call) -> bool:
        return call.tool_idempotent or not call.started_at

    def result(self, call: Call) -> ToolResult:
        """Say that an outcome is unknown, and why, so that the model does not take it for a failure."""
        if call.terminal_event.may_have_run:
            return ToolResult(call.terminal_event.output, ok=False)
        result = super().result(call)
        was_unknown = call.terminal_event.cut_short and call.started_at and call.last_error
        return ToolResult(f"{result.text} {call.last_error}", ok=False) if was_unknown else result
