"""The base class of every type of job: finding its due rows, leasing one, running it, and storing the outcome."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import partial
from typing import Any, ClassVar, Generic

from django.db.models import Min, QuerySet, Value
from django.db.models.functions import Coalesce, Now

from sessions_app.conf import options
from sessions_app.engine.background import run_in_background
from sessions_app.engine.db import (
    TAKE_LEASE,
    Lease,
    W,
    back_off,
    first_row,
    in_same_pool,
    limited_transaction,
    update_unlocked,
)
from sessions_app.engine.requirements import Requirement
from sessions_app.engine.wake import wake
from sessions_app.models import WorkQuerySet, as_utc, in_seconds
from sessions_app.redaction import redaction_scope

from .host import Service
from .outcomes import Fail, JobError, JobOutcome, Retry, Snooze
from .side_thread import SideThread, TimeUp, run_limited

PASSED_OVER_SECONDS = 0.5  # a wake-up takes less than this, unless it is queued behind others
CLEAN_UP_SECONDS = 1.0  # for `async` code that has been cancelled
MOST_HUNG = 16  # of one tool or hook, in one process: each has a thread, and may have a database connection


class Lane(Enum):
    """Which share of a worker's threads a job may use."""

    ADVANCE = auto()
    OUTAGE = auto()
    HANDLER = auto()
    NETWORK = auto()


@dataclass(frozen=True)
class DueWork:
    """A row that waits for a worker."""

    job: "type[JobType[Any]]"
    row_id: str
    since: datetime
    now: datetime  # on the database's clock too
    agent: str
    requirement: Requirement | None
    unfit_version: str  # of the agent, on the last worker that could not do it

    @property
    def seconds(self) -> float:
        return (self.now - self.since).total_seconds()


class Task(Service):
    """Work that a Celery message starts. The message has one id."""

    task: ClassVar[str]  # its name in Celery. Empty for a job that its own thread starts.
    argument: ClassVar[str]  # the name of that id
    lane: ClassVar[Lane] = Lane.NETWORK

    @classmethod
    def register(cls) -> None:
        super().register()
        if cls.task:
            TASKS[cls.task] = cls

    def receive(self, row_id: str) -> None:
        raise NotImplementedError


class JobType(Task, Generic[W]):
    """A task whose work is recorded in a row, so that it is done although messages are lost and workers die."""

    model: ClassVar[type[Any]]
    session_path: ClassVar[str] = "session__"  # from its row to its session
    # Expressions that read a row's name and kind, for `requirement`, and its `unfit_version`.
    facts: ClassVar[tuple[Any, Any, Any]] = (Value(""), Value(""), Value(""))
    find_sql: ClassVar[str] = ""  # a quicker way for `find` than the ORM, on a hot path
    lease_sql: ClassVar[str] = TAKE_LEASE
    is_repeatable: ClassVar[bool] = True  # if its worker dies, another just runs it again
    gives_up: ClassVar[bool] = True  # after `MAX_ATTEMPTS`
    longest_pause: ClassVar[float] = 60  # between two attempts
    yields_to_wake_ups: ClassVar[bool] = True  # a wake-up during a run overrides its outcome's schedule

    def __init__(self, host: Any) -> None:
        super().__init__(host)
        self._hung: dict[SideThread[None], Requirement | None] = {}

    def run(self, lease: Lease[W]) -> JobOutcome | None:
        """Do the work, and say how it ended. None means that a transaction of the job's own has ended the lease."""
        raise NotImplementedError

    @classmethod
    def requirement(cls, agent: str, name: str, kind: str) -> Requirement | None:
        """Return what a worker must declare to run such a row. By default, the row holds all that is needed."""
        return None

    def time_limit(self, lease: Lease[W]) -> float | Callable[[], bool]:
        """Return the limit for `run_limited`. By default, only a worker that has to stop gives up waiting."""
        return self.host.stopping.is_overdue

    def hang(self, lease: Lease[W], thread: SideThread[None]) -> None:
        """Wait, outside the pool, for a run that has outlasted its time limit. It still stores its outcome."""

    def receive(self, row_id: str, requirement: Requirement | None = None) -> None:
        if lease := Lease.take(self.model, row_id, self.lease_sql):
            with self.host.renewer.holding(lease), redaction_scope():
                self.perform(lease, requirement)

    def perform(self, lease: Lease[W], requirement: Requirement | None) -> None:
        """Run the job on a thread that can be left behind, so that one that hangs gives its place in the pool back."""

        def work() -> None:
            if outcome := self.run(lease):
                self.finish(lease, outcome)

        try:
            run_limited(work, self.time_limit(lease), clean_up_seconds=CLEAN_UP_SECONDS)
        except TimeUp as late:
            self.host.has_left_work_behind = True
            if not (late.thread.wait(0) or self.host.stopping.is_overdue()):
                self._hung[late.thread] = requirement
                late.thread.outcome.add_done_callback(lambda _, thread=late.thread: self._hung.pop(thread))  # type: ignore[misc]
                run_in_background("layover-hung", in_same_pool(partial(self.hang, lease, late.thread)))

    def too_many_hang(self, requirement: Requirement | None) -> bool:
        return list(self._hung.values()).count(requirement) >= MOST_HUNG

    def final(self, lease: Lease[W], outcome: JobOutcome) -> JobOutcome:
        """Turn a `Retry` that has no attempt left into a `Fail`."""
        if isinstance(outcome, Retry) and self.gives_up and (attempts := lease.row.attempts) >= options().MAX_ATTEMPTS:
            error = JobError(outcome.error.code, f"Gave up after {attempts} attempts: {outcome.error.message}")
            return Fail(error, fields=outcome.if_final)
        return outcome

    def finish(self, lease: Lease[W], outcome: JobOutcome) -> None:
        """End the lease, and schedule the next run if the outcome asks for one."""
        row, outcome = lease.row, self.final(lease, outcome)
        seconds: float | None = None
        if isinstance(outcome, Snooze):
            seconds = outcome.seconds
            counts = {"attempts": row.attempts - 1, "snoozes": row.snoozes + outcome.is_counted}
        elif isinstance(outcome, Retry):
            seconds = back_off(row.attempts, self.longest_pause) if outcome.seconds is None else outcome.seconds
            counts = {}
        else:
            counts = {"attempts": 0, "snoozes": 0}
        error = {"last_error": outcome.error.message, "last_error_code": outcome.error.code}
        fields = {**error, **counts, **outcome.fields} | ({} if seconds is None else {"due_at": in_seconds(seconds)})
        # guard: what was made due meanwhile stands
        is_due = lease.release(fields, error if self.yields_to_wake_ups else fields)
        if is_due or seconds == 0:  # guard: a job sends the wake-up that it hid
            self.wake(row.pk)

    def wake(self, row_id: object) -> None:
        wake(self.task, row_id)

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        """Select the rows that the sweeper wakes this task for."""
        return WorkQuerySet(cls.model)

    @classmethod
    def find(cls, row_id: str) -> DueWork | None:
        if not cls.find_sql:
            return cls._first(WorkQuerySet(cls.model).ready().filter(pk=row_id))
        return cls._due_work(row_id, *row) if (row := first_row(cls.find_sql, row_id)) else None

    @classmethod
    def wake_again(cls, row_id: str) -> None:
        """Have the next sweep send another wake-up for a row whose last one this worker has used up."""
        with limited_transaction():
            # guard: work that is left is woken again
            update_unlocked(WorkQuerySet(cls.model).ready().filter(pk=row_id), woken_at=None)

    @classmethod
    def passed_over(cls, agents: Collection[str]) -> Iterator[DueWork]:
        """Yield each of these agents' oldest due work, if its wake-up seems to be queued behind others."""
        rows, left = cls.rows().due().filter(due_at__lt=in_seconds(-PASSED_OVER_SECONDS)), set(agents)
        while left and (work := cls._first(rows.filter(**{f"{cls.session_path}agent__in": left}).order_by("due_at"))):
            left.remove(work.agent)
            yield work

    @classmethod
    def requirements(cls, rows: WorkQuerySet[Any]) -> Iterator[tuple[Requirement, datetime]]:
        """Yield what the due ones among these rows need of a worker, each with its oldest row's due time."""
        groups = rows.due().order_by().values_list(f"{cls.session_path}agent", *cls.facts[:2])
        for *facts, since in groups.annotate(since=Min("due_at")):
            if requirement := cls.requirement(*facts):
                yield requirement, since

    @classmethod
    def _first(cls, rows: QuerySet[Any]) -> DueWork | None:
        columns = "pk", Coalesce("due_at", "lease_until"), Now(), f"{cls.session_path}agent", *cls.facts
        return next((cls._due_work(*row) for row in rows.values_list(*columns)[:1]), None)

    @classmethod
    def _due_work(cls, key: object, since: Any, now: Any, agent: str, name: str, kind: str, version: str) -> DueWork:
        return DueWork(cls, str(key), as_utc(since), as_utc(now), agent, cls.requirement(agent, name, kind), version)


TASKS: dict[str, type[Task]] = {}


def job_types() -> dict[str, type[JobType[Any]]]:
    return {name: task for name, task in TASKS.items() if issubclass(task, JobType)}
