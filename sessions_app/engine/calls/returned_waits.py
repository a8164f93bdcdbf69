"""A handler that returns a wait. Its own call ends, and the wait's opens in the same transaction."""

from datetime import timedelta

from django.utils import timezone

from sessions_app.declarations.waits import WaitPlan
from sessions_app.engine.db import limited_transaction
from sessions_app.models import Call, TerminalEvent

from .create import create_next_call
from .settle import settle


def settle_and_wait(call: Call, output: str, wait: WaitPlan, lock_seconds: float) -> bool:
    """Settle a handler's call, and open the wait that it returned.

    If the call has already ended, this returns False and opens no wait. The two calls share one request, so the model
    reads the wait's result.
    """
    with limited_transaction(lock_seconds):
        if not settle(call, TerminalEvent.Source.HANDLER, ok=True, output=output):
            return False
        time_limit = call.tool_time_limit if wait["seconds"] is None else timedelta(seconds=wait["seconds"])
        create_next_call(call, wait["kind"], time_limit, started_at=timezone.now(), **wait["columns"])
    return True
