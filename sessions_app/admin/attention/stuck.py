"""Concerns about work that is stuck, grouped by what holds it up."""

from collections import defaultdict
from collections.abc import Iterator

from django.db.models import F, Min
from django.utils import timezone

from sessions_app.admin.listings import Listing
from sessions_app.admin.why import LATE_AFTER, LOCKED, why_outage, why_undeclared
from sessions_app.conf import options
from sessions_app.engine.jobs import job_types
from sessions_app.engine.requirements import live_workers
from sessions_app.engine.wake import ADVANCE, RETRY_MODEL, chosen_queue
from sessions_app.models import Hook, HungHandler, PendingCall, Session, Worker
from sessions_app.text.formatting import counted, since
from sessions_app.web.scope import Scope
from sessions_app.web.stats import oldest_due

from .concern import Concern, for_each_cause


def concerns(scope: Scope, workers: list[Worker]) -> Iterator[Concern]:
    alive, due = live_workers(), Listing(scope, Session, state="due")
    known_causes = [*_locked(scope), *_unread_queues(scope, alive), *for_each_cause(_undeclared(scope, alive), due)]
    yield from known_causes or [*_at_capacity(scope, alive, due)] or _untaken(scope, workers, due)
    yield from for_each_cause(_outages(scope), Listing(scope, Session, state="running"))
    yield from for_each_cause(_hung(scope), Listing(scope, Session))


def _locked(scope: Scope) -> Iterator[Concern]:
    if (held := Listing(scope, Session, state="locked")).count:
        yield Concern("Locked", f"{held.counted('session')} held up. {LOCKED}", held)


def _unread_queues(scope: Scope, alive: list[Worker]) -> Iterator[Concern]:
    unread = defaultdict(list)
    for task in job_types():
        if not any(task in worker.tasks for worker in alive):
            unread[chosen_queue(task) if alive else None].append(task)
    for queue, tasks in unread.items():
        waiting = Listing(scope, Session, waits_for=",".join(tasks))
        if (start := oldest_due(scope)) and start < timezone.now() - LATE_AFTER and waiting.count:
            which = f"the queue {queue}" if queue else f"the queue of {', '.join(tasks)}"
            cause = f"No live worker reads {which}." if alive else "No worker is alive."
            yield Concern("No worker", f"{waiting.counted('session')} held up. {cause} Start one.", waiting)


def _undeclared(scope: Scope, alive: list[Worker]) -> Iterator[Concern]:
    """Yield a concern for each agent, tool or hook that has due work, and that no live worker declares."""
    jobs = job_types().values()
    needs = [each for job in jobs for each in job.requirements(scope.narrow(job.rows())) if each[0].is_lacked_by(alive)]
    for need, start in {(each[0].agent, each[0].tool, each[0].hook): each for each in needs}.values():
        if need.tool:
            rows, noun = Listing(scope, PendingCall, state="due", agent=need.agent, tool=need.tool), "call"
        elif need.hook:
            rows, noun = Listing(scope, Hook, agent=need.agent, hook=need.hook), "hook"
        else:
            rows, noun = Listing(scope, Session, waits_for=f"{ADVANCE},{RETRY_MODEL}", agent=need.agent), "session"
        text = f"{rows.counted(noun)} held up, for up to {since(start)}. {why_undeclared(need)}"
        yield Concern("Not declared", text, rows)


def _at_capacity(scope: Scope, alive: list[Worker], due: Listing) -> Iterator[Concern]:
    full = [worker for worker in alive if worker.is_full]
    if full and (start := oldest_due(scope)) and start < timezone.now() - LATE_AFTER:
        text = (
            f"{due.counted('session')} held up, the oldest for {since(start)}. Nothing is lost. "
            f"Full workers: {len(full)} of {len(alive)}. "
            "All their threads are busy, or the share that one agent, handlers or remote calls may take. "
            "Start another worker, or raise --threads or --concurrency."
        )
        yield Concern("At capacity", text, due)


def _untaken(scope: Scope, workers: list[Worker], due: Listing) -> Iterator[Concern]:
    start = oldest_due(scope)
    if start and (timezone.now() - start).total_seconds() > options().LEASE_SECONDS:
        heard = max((worker.took_work_at for worker in workers if worker.took_work_at), default=None)
        if heard and (timezone.now() - heard).total_seconds() < options().LEASE_SECONDS:
            cause = "Workers are taking tasks, so they are behind."
        else:
            alive = counted(sum(worker.is_alive for worker in workers), "worker")
            cause = f"No worker has taken any {f'for {since(heard)}' if heard else 'yet'}. "
            cause += f"With {alive} alive, check the broker and the queues."
        text = f"{due.counted('session')} held up. The oldest due work has waited {since(start)}. {cause}"
        yield Concern("Work is not taken", text, due)


def _outages(scope: Scope) -> Iterator[Concern]:
    """Yield one concern for each provider, agent and cause of an outage, however many sessions wait.

    Agents are kept apart since they may differ in key or model.
    """
    groups = (
        scope.narrow(Session.objects.in_outage())
        .values_list("outage_provider", "agent", "last_error_code")
        .annotate(start=Min("outage_since"))
    )
    for provider, agent, cause, start in groups.order_by("start"):
        waiting = Listing(scope, Session, provider=provider, agent=agent, cause=cause)
        if soonest := waiting.rows().order_by(F("due_at").asc(nulls_first=True)).first():
            text = f"{waiting.counted('session')} of {agent} held up, for up to {since(start)}. {why_outage(soonest)}"
            yield Concern("Waiting for a provider", text, waiting)


def _hung(scope: Scope) -> Iterator[Concern]:
    hung = scope.narrow(HungHandler.objects.leased())
    for tool, agent, start in hung.values_list("call__name", "call__session__agent").annotate(Min("since")):
        sessions = Listing(scope, Session, hung=tool, agent=agent)
        workers = hung.filter(call__name=tool, call__session__agent=agent).values_list("worker", flat=True).distinct()
        text = (
            f"{sessions.counted('session')} of {agent} had a call of {tool} whose handler still runs, up to "
            f"{since(start)} after the call ended. Other calls go on. Restarting {', '.join(workers)} stops it."
        )
        yield Concern("Handler hangs", text, sessions)
