"""A tool's call: a worker runs the handler, and what that returns is the result."""

from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine.calls.handlers import as_result, run_handler, store_result
from sessions_app.engine.calls.policy import policy_of
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.wake import RUN_TOOL, wake
from sessions_app.models import Call

from .base import CallKind


class ToolKind(CallKind):
    runs_handler = True
    is_wait = False

    def default_seconds(self) -> float:
        return options().TOOL_DEADLINE_SECONDS

    def prepare(self, call: Call) -> None:
        call.due_at = Now()

    def on_open(self, call: Call) -> None:
        wake(RUN_TOOL, call.id)

    def when_due(self, lease: Lease[Call]) -> None:
        run_handler(lease, read=as_result, on_return=lambda call, output: store_result(call, ok=True, output=output))

    def is_safe_to_repeat(self, call: Call) -> bool:
        return bool(policy_of(call).tool_idempotent)

    def why(self, call: Call) -> str:
        if call.state == Call.State.UNKNOWN:
            return "Its worker died or froze, so it may have taken effect. Find out, then resolve it or run it again."
        if call.state == Call.State.RUNNING:
            return "Its handler has returned." if call.late_result else "Its handler is running."
        return "It waits for a worker to run its handler" + (" again." if call.attempts else ".")


kind = ToolKind()
