"""Leaving work whose agent or tool this worker lacks, for a worker that has it. The row stays due."""

from datetime import timedelta

from sessions_app.conf import options
from sessions_app.engine.jobs import DueWork
from sessions_app.engine.wake import wake
from sessions_app.models import Worker

from .heartbeat import Heartbeat

PASS_ON_SECONDS = 1.0  # how long a wake-up goes round the workers. After that, each sweep sends one.


def leave_if_undeclared(waiting: DueWork, heartbeat: Heartbeat) -> bool:
    """Leave the work for another worker if this one lacks what it needs, and return whether it was left.

    Work that no worker has declared for `UNDECLARED_SECONDS` is taken, so that it fails.
    """
    if not waiting.requirement:
        return False
    # guard: a retry is left to another version of the agent
    if waiting.requirement.is_for_another_version(waiting.unfit_version):
        _pass_on(waiting)
        return True
    if waiting.requirement.is_met_here():
        return False
    able = [worker for worker in Worker.objects.with_read_at() if waiting.requirement.is_met_by(worker)]
    if any(worker.is_alive for worker in able):
        _pass_on(waiting)
        return True
    # After a time with no workers at all, the one that starts first must not fail the work of the others.
    lacking_since = max(waiting.since, heartbeat.started_at, *(worker.alive_at for worker in able))
    return waiting.now - lacking_since < timedelta(seconds=options().UNDECLARED_SECONDS)


def _pass_on(waiting: DueWork) -> None:
    waiting.job.wake_again(waiting.row_id)
    if waiting.seconds < PASS_ON_SECONDS:
        wake(waiting.job.task, waiting.row_id)
