"""A handler that returns a wait. Its own call ends, and the wait's opens in the same transaction."""

from datetime import timedelta

from django.utils import timezone

from sessions_app.engine.db.fetch import fetch
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.models import Call, TerminalEvent
from sessions_app.waits import WaitPlan

from .create import create_call
from .plan import CallPlan
from .policy import policy_of
from .settle import settle


def settle_and_wait(call: Call, output: str, wait: WaitPlan, lock_seconds: float) -> bool:
    """False, and no wait, if the handler's call has ended. The two share the request, so the model reads the wait."""
    with limited_transaction(lock_seconds):
        if not settle(call, TerminalEvent.Source.HANDLER, ok=True, output=output):
            return False
        call = fetch(Call, call)  # in a watched session, it may have moved to the next turn
        policy = policy_of(call)
        time_limit = policy.tool_time_limit if wait["seconds"] is None else timedelta(seconds=wait["seconds"])
        request = call.request_id, call.tool_call_id, call.name, call.arguments
        plan = CallPlan(
            wait["kind"], *request, policy, time_limit, arguments_changed=call.arguments_changed, variant=call.variant
        )
        create_call(call.turn, plan, asked_at=call.asked_at, started_at=timezone.now(), **wait["columns"])
    return True
