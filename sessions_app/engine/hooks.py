"""Users' hooks, as jobs that run until they succeed. A session's hooks run in the order of their causes."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine.background import logged_round
from sessions_app.engine.db import Lease
from sessions_app.engine.errors import code_of, error_text
from sessions_app.engine.jobs import (
    Cancelled,
    Done,
    JobError,
    JobOutcome,
    Lane,
    QueuedJob,
    Retry,
    SideThread,
    UserCodeFailed,
    run_user_code,
)
from sessions_app.logs import logger
from sessions_app.models import HANGING, RUN_HOOK, Call, Job, Turn, Worker
from sessions_app.redaction import safe_traceback
from sessions_app.text.formatting import duration

from .requirements import Requirement, given_up

# Layover's own hooks, which no agent declares, by name. Each gets its call, and the number of this try.
OWN_HOOKS: dict[str, Callable[[Call, int], None]] = {}


class HookJob(QueuedJob):
    task, argument, lane, longest_pause = RUN_HOOK, "hook_id", Lane.HANDLER, 3600
    gives_up = False

    @classmethod
    def requirement(cls, agent: str, name: str, kind: str = "") -> Requirement:
        return Requirement(cls.task, agent, hook="" if name in OWN_HOOKS else name)

    def time_limit(self, lease: Lease[Job]) -> float:
        return options().RULE_SECONDS

    def hang(self, lease: Lease[Job], thread: SideThread[None]) -> None:
        """Keep the lease until the hook returns, so that no later one overtakes it."""
        with self.host.renewer.holding(lease):
            with logged_round("Recording a slow hook"):
                lease.still_ours().update(last_error=f"{_too_slow()} It still runs.", last_error_code=HANGING)
            thread.wait()

    def work(self, job: Job) -> JobOutcome:
        function = getattr(registry.find_declaration(job.session.agent), job.name, None)
        if own := OWN_HOOKS.get(job.name):
            function = lambda call: own(call, job.attempts)  # noqa: E731
        if not function:
            return Retry(JobError("undeclared", given_up(self.requirement(job.session.agent, job.name))))
        try:
            run_user_code(partial(function, _subject(job)))
        except Cancelled:
            return Retry(JobError("too_slow", _too_slow()))
        except UserCodeFailed as failure:
            where = job.session_id, job.turn_id
            logger.error("session=%s turn=%s %s raised:\n%s", *where, job.name, safe_traceback(failure.error))
            return Retry(JobError(code_of(failure.error), error_text(failure)))
        return Done()


def add_hook(turn: Turn, name: str, **fields: Any) -> None:
    """Queue a hook. The caller holds the session's lock."""
    HookJob.add(turn, serial_key="hooks", name=name, **fields)


def add_on_finished(turn: Turn) -> None:
    if _has_hook(turn, "on_finished"):
        ending = {
            "state": turn.state,
            "output": turn.output,
            "error": turn.error,
            "ended_at": str(turn.ended_at),
            "is_refused": turn.is_refused,
        }
        add_hook(turn, "on_finished", arguments=ending if turn.state == Turn.State.FAILED else None)


def add_on_waiting(call: Call) -> None:
    """Queue `on_waiting`, unless the call ended as it opened."""
    if _has_hook(call.turn, "on_waiting") and Call.objects.filter(pk=call.pk).open().exists():
        add_hook(call.turn, "on_waiting", call=call)


def _has_hook(turn: Turn, name: str) -> bool:
    """Whether the turn's agent has this hook. A process that lacks the agent goes by what the workers declare."""
    requirement = HookJob.requirement(turn.session.agent, name)
    if registry.find_declaration(requirement.agent):
        return requirement.is_met_here()
    return any(map(requirement.is_met_by, Worker.objects.all()))


def _subject(job: Job) -> Call | Turn:
    """Return what the hook is called with. A turn is given as it ended, even if it has been retried since."""
    if ending := job.arguments:
        vars(job.turn).update(ending, ended_at=datetime.fromisoformat(ending["ended_at"]))
    return job.call or job.turn


def _too_slow() -> str:
    return f"It did not return in {duration(options().RULE_SECONDS)} (RULE_SECONDS)."
