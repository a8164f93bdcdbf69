"""The work that waits for a worker, in every table: whose it is, what it needs, and for how long it has waited."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count, F, Min, QuerySet, Value
from django.db.models.functions import Coalesce, Now

from sessions_app.engine.db.locks import update_unlocked
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.declarations import Need
from sessions_app.engine.wake import ADVANCE, RETRY_MODEL, RUN_HOOK, RUN_TOOL, SEND_CALLBACK, TEND_REMOTE
from sessions_app.models import Call, Delegation, Hook, OutboundCallback, Session
from sessions_app.models.work import WorkQuerySet, in_seconds

PASSED_OVER_SECONDS = 0.5  # a wake-up takes less than this, unless it stands behind others
SINCE = Coalesce("due_at", "lease_until")


@dataclass(frozen=True)
class DueWork:
    row_id: str
    since: datetime
    now: datetime  # on the database's clock too
    task: str
    agent: str
    need: Need | None
    unfit_version: str  # of the agent, on the last worker that could not do it

    @property
    def seconds(self) -> float:
        return (self.now - self.since).total_seconds()


@dataclass(frozen=True)
class Backlog:
    """One task's rows, and the paths from such a row to its session and to its call."""

    task: str
    rows: WorkQuerySet[Any]
    session: str
    call: str | None = None  # None if it has no call, and empty if it is one

    def find(self, row_id: str) -> DueWork | None:
        return self._waiting(self._with_facts(self.ready_rows().filter(pk=row_id)).first())

    def ready_rows(self) -> WorkQuerySet[Any]:
        """Of the whole table: an advance may be woken by either of its two tasks."""
        return WorkQuerySet(self.rows.model).ready()

    def have_woken_again(self, row_id: str) -> None:
        """By the next sweep, since this worker has used up the row's wake-up."""
        with limited_transaction():
            # guard: work that is left is woken again
            update_unlocked(self.ready_rows().filter(pk=row_id), woken_at=None)

    def oldest_passed_over(self, agents: Collection[str]) -> DueWork | None:
        rows = self.rows.due().filter(due_at__lt=in_seconds(-PASSED_OVER_SECONDS))
        of_agents = rows.filter(**{f"{self.session}agent__in": agents}).order_by("due_at")
        return self._waiting(self._with_facts(of_agents).first())

    def need(self, agent: str, tool: str, kind: str) -> Need | None:
        if self.task == SEND_CALLBACK or (self.task == RUN_TOOL and not Call(kind=kind).behaviour.runs_handler):
            return None  # its row holds all that is needed
        return Need.of_hook(self.task, agent, tool) if self.task == RUN_HOOK else Need(self.task, agent, tool, kind)

    def needs(self) -> Iterator[tuple[Need, int, datetime]]:
        """Each with the number of due rows that have it, and since when the oldest has waited."""
        groups = self.rows.due().order_by().values_list(*self._facts()).annotate(count=Count("pk"), since=Min("due_at"))
        for *facts, count, since in groups:
            if need := self.need(*facts):
                yield need, count, since

    def _with_facts(self, rows: QuerySet[Any]) -> QuerySet[Any, Any]:
        unfit_version = F("unfit_version") if self.rows.model in (Session, Call) else Value("")
        return rows.values_list("pk", SINCE, Now(), unfit_version, *self._facts())

    def _waiting(self, found: Any) -> DueWork | None:
        if not found:
            return None
        row_id, since, now, unfit_version, agent, tool, kind = found
        return DueWork(str(row_id), since, now, self.task, agent, self.need(agent, tool, kind), unfit_version)

    def _facts(self) -> list[Any]:
        """The agent, and the name and the kind of the call. A hook has its own name."""
        of_call: list[Any] = [F("name") if self.task == RUN_HOOK else Value(""), Value("")]
        if self.call is not None:
            of_call = [F(f"{self.call}name"), F(f"{self.call}kind")]
        return [F(f"{self.session}agent"), *of_call]


BACKLOGS = {
    backlog.task: backlog
    for backlog in (
        Backlog(RUN_TOOL, Call.objects.all(), "session__", call=""),
        Backlog(ADVANCE, Session.objects.filter(outage_since=None), ""),
        Backlog(TEND_REMOTE, Delegation.objects.all(), "call__session__", call="call__"),
        Backlog(SEND_CALLBACK, OutboundCallback.objects.all(), "turn__session__"),
        Backlog(RUN_HOOK, Hook.objects.all(), "session__"),
        Backlog(RETRY_MODEL, Session.objects.in_outage(), ""),
    )
}


def passed_over(tasks: Collection[str], agents: Collection[str]) -> Iterator[DueWork]:
    """For each of these tasks and agents, the oldest work whose wake-up seems to stand behind others."""
    for backlog in (BACKLOGS[task] for task in BACKLOGS if task in tasks):
        left = set(agents)
        while left and (waiting := backlog.oldest_passed_over(left)):
            left.remove(waiting.agent)
            yield waiting
