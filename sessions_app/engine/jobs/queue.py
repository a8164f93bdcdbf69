"""Jobs that are rows of the `Job` table. Each is added in the transaction of the change that calls for it."""

from typing import Any

from django.db.models import F, Max, Value
from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine.db import (
    LOCK_SECONDS,
    SHORT_LOCK_SECONDS,
    Id,
    Lease,
    back_off,
    fetch,
    limited_transaction,
    lock_session,
)
from sessions_app.engine.errors import WORKER_DIED, Conflict
from sessions_app.engine.wake import wake
from sessions_app.logs import logger
from sessions_app.models import Job, Turn, WorkQuerySet
from sessions_app.redaction import hide_secrets_of, safe_traceback

from .base import JobType
from .outcomes import Done, Fail, JobError, JobOutcome, Retry, Snooze

DIED = JobError(WORKER_DIED, "Its worker died or froze.")


class QueuedJob(JobType[Job]):
    """A type of job that needs no table of its own. A subclass names its `task`, and implements `work`."""

    model, argument = Job, "job_id"
    facts = F("name"), Value(""), Value("")

    def work(self, job: Job) -> JobOutcome:
        """Do the job. It may be repeated if its worker dies. An error that it raises counts as a `Retry`."""
        raise NotImplementedError

    @classmethod
    def add(cls, turn: Turn, *, serial_key: str = "", **fields: Any) -> None:
        """Queue a job, behind any of its session's with the same `serial_key`. The caller holds the session's lock."""
        jobs = Job.objects.filter(session=turn.session_id)
        number = jobs.aggregate(last=Max("number", default=0))["last"] + 1
        must_wait = number > 1 and serial_key and jobs.filter(serial_key=serial_key).exists()
        fields |= {"task": cls.task, "serial_key": serial_key, "number": number, "due_at": None if must_wait else Now()}
        job = Job.objects.create(session_id=turn.session_id, turn=turn, **fields)
        if not must_wait:
            wake(cls.task, job.pk)

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        return super().rows().filter(task=cls.task)

    def run(self, lease: Lease[Job]) -> JobOutcome:
        if (job := lease.row).has_run:  # guard: a job that has run is not run again
            return Done()
        if self.gives_up and job.attempts > options().MAX_ATTEMPTS:
            return Fail(DIED)
        if job.attempts > 1 and not job.last_error:  # it may be what kills workers, so it backs off first
            return Snooze(back_off(job.attempts - 1, self.longest_pause), DIED, is_counted=False)
        hide_secrets_of(job.session)
        try:
            return self.work(job)
        except Exception as error:
            logger.error("session=%s The job %s raised:\n%s", job.session_id, job, safe_traceback(error))
            return Retry(JobError.of(error))

    def finish(self, lease: Lease[Job], outcome: JobOutcome) -> None:
        if isinstance(outcome := self.final(lease, outcome), Snooze | Retry):
            return super().finish(lease, outcome)
        if isinstance(outcome, Fail):
            logger.error("session=%s The job %s failed: %s", lease.row.session_id, lease.row, outcome.error.message)
        lease.write(has_run=True)  # so that it is not repeated for as long as a host's transaction holds its session
        return remove(lease.row, SHORT_LOCK_SECONDS)


def run_again(job: Job | Id) -> None:
    """Run a job now, and not after its pause."""
    job = fetch(Job, job)
    if not Job.objects.filter(pk=job.pk, due_at__isnull=False).update(due_at=Now(), woken_at=None):
        raise Conflict(f"Nothing was changed: {job} is running, or waits for an earlier one.")
    wake(job.task, job.pk)


def remove(job: Job, lock_seconds: float = LOCK_SECONDS) -> None:
    """Delete a job that has run, or that an operator skips. The next one with its `serial_key` becomes due."""
    with limited_transaction(lock_seconds):
        lock_session(job.session_id)  # guard: removing a job locks its session
        Job.objects.filter(pk=job.pk).delete()
        first = Job.objects.filter(session=job.session_id, serial_key=job.serial_key).first()
        if first and Job.objects.filter(pk=first.pk, due_at=None, lease_until=None).update(due_at=Now()):
            wake(first.task, first.pk)
