"""The job that does a due call's work, such as running its tool's handler."""

from collections.abc import Callable
from dataclasses import replace
from uuid import UUID

from django.db.models import F, Q
from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine.background import logged_round
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.db import FIND_CALL, START_CALL, Lease
from sessions_app.engine.jobs import Fail, Host, JobOutcome, JobType, Lane, SideThread
from sessions_app.engine.requirements import Requirement
from sessions_app.engine.wake import RUN_TOOL
from sessions_app.logs import logger
from sessions_app.models import Call, HungHandler, TerminalEvent, in_seconds

from .kind import KINDS

OUTCOME_UNKNOWN = "session=%s call=%s The outcome of %s is unknown."


class CallJob(JobType[Call]):
    """Runs a call until it ends, is cancelled or passes its deadline. A `Fail` leaves its outcome unknown."""

    task, argument, lane, model = RUN_TOOL, "call_id", Lane.HANDLER, Call
    facts, is_repeatable = (F("name"), F("kind"), F("unfit_version")), False
    find_sql, lease_sql = FIND_CALL, START_CALL

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._slow: dict[Lease[Call], UUID] = {}  # the ids of calls that have run long enough to need checking
        self._ended: set[object] = set()  # those among them that were cancelled, or are overdue

    @classmethod
    def requirement(cls, agent: str, name: str, kind: str) -> Requirement | None:
        return Requirement(cls.task, agent, name, kind) if KINDS[kind].runs_handler else None

    def run(self, lease: Lease[Call]) -> JobOutcome | None:
        return kind_of(lease.row).run(lease)

    def perform(self, lease: Lease[Call], requirement: Requirement | None) -> None:
        try:
            super().perform(lease, requirement)
        finally:
            self._slow.pop(lease, None)

    def finish(self, lease: Lease[Call], outcome: JobOutcome) -> None:
        fields: dict[str, object] = {"state": Call.State.PENDING}
        if isinstance(outcome := self.final(lease, outcome), Fail):
            logger.warning(OUTCOME_UNKNOWN, lease.row.session_id, lease.row.id, lease.row.name)
            fields = {"state": Call.State.UNKNOWN, "attempts": lease.row.attempts}
        super().finish(lease, replace(outcome, fields=outcome.fields | fields))

    def time_limit(self, lease: Lease[Call]) -> Callable[[], bool]:
        def is_up() -> bool:
            self._slow[lease] = lease.row.pk
            # guard: a stopping worker gives up on handlers
            # guard: a hung handler is left behind
            return lease.row.pk in self._ended or self.host.stopping.is_overdue()

        return is_up

    def check_running_work(self) -> None:
        calls = Call.objects.filter(pk__in=list(self._slow.copy().values()))
        ended = calls.filter(Q(deadline__lte=Now()) | Q(terminal_event__source=TerminalEvent.Source.CANCEL))
        self._ended = set(ended.values_list("pk", flat=True)) if self._slow else set()

    def hang(self, lease: Lease[Call], thread: SideThread[None]) -> None:
        """Show the handler as hung in the console, for as long as it runs."""
        call, seconds = lease.row, options().LEASE_SECONDS
        logger.warning(
            "session=%s call=%s %s has not returned, and is left behind.", call.session_id, call.id, call.name
        )
        row = HungHandler(call_id=call.pk, worker=self.host.name(), lease_until=in_seconds(seconds))
        while True:
            with logged_round("Recording a hung handler"):
                row.save()
            if row.pk or thread.wait(seconds):  # the database may be down, or full
                break
        with self.host.renewer.holding(Lease(row)):
            thread.wait()
        HungHandler.objects.filter(pk=row.pk).delete()

    def close(self) -> None:
        if self._hung:
            HungHandler.objects.filter(worker=self.host.name()).delete()
