"""Running a user's hook until it succeeds."""

import logging
from datetime import datetime
from functools import partial

from django.db.models import F

from sessions_app import registry
from sessions_app.engine import hook_queue
from sessions_app.engine.calls.user_code import UserCodeFailed, run_rule
from sessions_app.engine.db.leases import Lease, back_off
from sessions_app.engine.db.transactions import SHORT_LOCK_SECONDS
from sessions_app.engine.declarations import Need, given_up
from sessions_app.engine.errors import error_text
from sessions_app.engine.wake import RUN_HOOK
from sessions_app.models import Call, Hook, Turn
from sessions_app.models.work import in_seconds
from sessions_app.redaction import safe_traceback

logger = logging.getLogger("layover")

LONGEST_PAUSE_SECONDS = 3600


def run_hook(lease: Lease[Hook]) -> None:
    hook = lease.row
    if not hook.has_run and (failure := _failure_of_run(hook)):
        due_at = in_seconds(back_off(hook.attempts, LONGEST_PAUSE_SECONDS))
        lease.write(lease_until=None, due_at=due_at, failures=F("failures") + 1, last_error=error_text(failure))
        return
    lease.write(has_run=True)  # so that it is not repeated for as long as a host's transaction holds its session
    hook_queue.remove(hook, SHORT_LOCK_SECONDS)


def _failure_of_run(hook: Hook) -> str:
    """Empty if it succeeds."""
    if hook.attempts > 1 + hook.failures:  # its worker died or froze, which counts too
        Hook.objects.filter(pk=hook.pk).update(failures=hook.attempts - 1, last_error="Its worker died or froze.")
    if not (function := getattr(registry.find_declaration(hook.session.agent), hook.name, None)):
        return given_up(Need(RUN_HOOK, hook.session.agent, hook=hook.name))
    try:
        run_rule(partial(function, _subject(hook)))
    except UserCodeFailed as failure:
        logger.error(
            "session=%s turn=%s %s raised:\n%s", hook.session_id, hook.turn_id, hook.name, safe_traceback(failure.error)
        )
        return str(failure)
    return ""


def _subject(hook: Hook) -> Call | Turn:
    """A turn is given as it ended, even if it has been retried since."""
    if ending := hook.ending:
        vars(hook.turn).update(ending, ended_at=datetime.fromisoformat(ending["ended_at"]))
    return hook.call or hook.turn
