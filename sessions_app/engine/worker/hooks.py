"""Running a user's hook until it succeeds."""

import logging
import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial

from sessions_app import registry
from sessions_app.conf import options
from sessions_app.engine import hook_queue
from sessions_app.engine.callbacks.webhooks import judge_held
from sessions_app.engine.calls.side_thread import Cancelled, SideThread, TimeUp, run_limited
from sessions_app.engine.calls.user_code import UserCodeFailed, run_user_code
from sessions_app.engine.db.leases import Lease, back_off
from sessions_app.engine.db.transactions import SHORT_LOCK_SECONDS
from sessions_app.engine.declarations import Need, given_up
from sessions_app.engine.errors import WORKER_DIED, code_of, error_text
from sessions_app.engine.wake import RUN_HOOK
from sessions_app.formatting import duration
from sessions_app.models import Call, Hook, Turn
from sessions_app.models.work import in_seconds
from sessions_app.redaction import hide_secrets_of, safe_traceback

from .renewal import Holding
from .running_handlers import CLEAN_UP_SECONDS, MOST_HUNG

logger = logging.getLogger("layover")

LONGEST_PAUSE_SECONDS = 3600
TOO_SLOW = "too_slow"  # an error code


class RunningHooks:
    """A slow hook gives its place in the pool back. It keeps its lease until it returns, so that none overtakes it."""

    def __init__(self, holding: Holding) -> None:
        self._holding = holding
        self._slow: dict[SideThread[None], Need] = {}

    def too_many_hang(self, need: Need) -> bool:
        return list(self._slow.values()).count(need) >= MOST_HUNG

    def run(self, lease: Lease[Hook]) -> None:
        need = Need.of_hook(RUN_HOOK, lease.row.session.agent, lease.row.name)
        try:
            return run_limited(partial(_run, lease, need), options().RULE_SECONDS, clean_up_seconds=CLEAN_UP_SECONDS)
        except TimeUp as left:
            self._slow[thread := left.thread] = need
        threading.Thread(target=self._hold, args=(lease, thread), name="layover-slow-hook", daemon=True).start()
        lease.still_ours().update(is_slow=True, last_error=f"{_too_slow()} It still runs.", last_error_code=TOO_SLOW)
        return None

    def _hold(self, lease: Lease[Hook], thread: SideThread[None]) -> None:
        with self._holding(lease):
            thread.wait()
        del self._slow[thread]


def _run(lease: Lease[Hook], need: Need) -> None:
    hook = lease.row
    hide_secrets_of(hook.session)
    if not hook.has_run and (failure := _failure_of_run(hook, need)):  # guard: a hook that has run is not run again
        failures = hook.failures + 1
        pause = in_seconds(back_off(failures, LONGEST_PAUSE_SECONDS))
        code, words = failure
        fields = {"failures": failures, "attempts": failures, "last_error": error_text(words), "last_error_code": code}
        lease.write(lease_until=None, due_at=pause, is_slow=False, **fields)
        return
    lease.write(has_run=True)  # so that it is not repeated for as long as a host's transaction holds its session
    hook_queue.remove(hook, SHORT_LOCK_SECONDS)


def _failure_of_run(hook: Hook, need: Need) -> tuple[str, str] | None:
    """Run the hook. Return the code and the words of its failure, or None if it succeeds."""
    if hook.attempts > hook.failures + 1:  # the attempt before recorded nothing. It may be what kills workers.
        return WORKER_DIED, "Its worker died or froze."
    function: Callable[..., object] | None = getattr(registry.find_declaration(need.agent), hook.name, None)
    if hook.name == hook_queue.IS_RESULT:
        function = partial(judge_held, tries=hook.failures + 1)
    if not function:
        return "undeclared", given_up(need)
    try:
        run_user_code(partial(function, _subject(hook)))
    except Cancelled:
        return TOO_SLOW, _too_slow()
    except UserCodeFailed as failure:
        where = hook.session_id, hook.turn_id
        logger.error("session=%s turn=%s %s raised:\n%s", *where, hook.name, safe_traceback(failure.error))
        return code_of(failure.error), str(failure)
    return None


def _subject(hook: Hook) -> Call | Turn:
    """A turn is given as it ended, even if it has been retried since."""
    if ending := hook.ending:
        vars(hook.turn).update(ending, ended_at=datetime.fromisoformat(ending["ended_at"]))
    return hook.call or hook.turn


def _too_slow() -> str:
    return f"It did not return in {duration(options().RULE_SECONDS)} (RULE_SECONDS)."
