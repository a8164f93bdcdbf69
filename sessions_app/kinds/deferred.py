"""A deferred tool's call: the handler only starts an outside job, whose result comes to the callback URL."""

from sessions_app.declarations.tool_sources import HandlerFailed
from sessions_app.declarations.waits import Wait
from sessions_app.engine.calls.handler_results import retry_while_database_is_down
from sessions_app.engine.calls.handlers import run_handler
from sessions_app.engine.db import Lease, update_rows
from sessions_app.engine.jobs import JobOutcome
from sessions_app.models import Call
from sessions_app.redaction import new_token

from .tool import ToolKind, ToolWords


class DeferredWords(ToolWords):
    def why(self, call: Call) -> str:
        job_has_started = call.state == Call.State.PENDING and not call.due_at
        return "It waits for its callback." if job_has_started else super().why(call)


class DeferredKind(ToolKind):
    name, words = "deferred", DeferredWords()
    deadline_setting = "DEFERRED_DEADLINE_SECONDS"
    is_wait = True

    def prepare(self, call: Call) -> None:
        super().prepare(call)
        call.token = new_token()

    def run(self, lease: Lease[Call]) -> JobOutcome | None:
        return run_handler(lease, read=_refuse_a_wait, on_return=lambda call, _: _await_callback(call))


def _refuse_a_wait(call: Call, value: object) -> None:
    if isinstance(value, Wait):
        raise HandlerFailed(f"The tool ran, but it returned {type(value).__name__}, which a deferred tool cannot.")


def _await_callback(call: Call) -> None:
    """Put the call back to pending, to wait for its callback.

    This holds even if the lease has expired meanwhile, since the job is known to have started after all.
    """
    this_attempt = Call.objects.filter(pk=call.pk, fence=call.fence)  # guard: a job's start names its attempt
    retry_while_database_is_down(
        lambda: update_rows(this_attempt, state=Call.State.PENDING, lease_until=None, due_at=None)
    )
