"""What needs a person, worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Count, Exists, F, Min, OuterRef, Q
from django.utils import timezone

from sessions_app.conf import options
from sessions_app.engine.db.locks import held_by_others
from sessions_app.engine.declarations import live_workers
from sessions_app.engine.worker.backlog import BACKLOGS
from sessions_app.formatting import counted, since, until
from sessions_app.models import (
    Call,
    Delivery,
    HungHandler,
    OutboundCallback,
    Peer,
    Runtime,
    Session,
    TerminalEvent,
    Worker,
)
from sessions_app.stats import oldest_due

from .admin_site import console_url
from .why import LATE_AFTER, LOCKED, why_outage, why_undeclared

EACH = 5
DAY = timedelta(days=1)
FAILING_AFTER_TRIES = 3


@dataclass(frozen=True)
class Concern:
    title: str
    text: str
    url: str
    row: object = None
    actions: str = ""


def concerns(workers: list[Worker]) -> list[Concern]:
    causes = [*_locked(), *list(_undeclared())[:EACH]]  # for which work is not taken
    rest = [_outages, _hung, _near_deadline, _lost_callbacks, _failing_outbound, _conflicts, _refusals]
    found = [*_unknown(), *causes, *(concern for find in rest for concern in find())]
    return found if causes else [*found, *_untaken(workers)]


def _page(model: str, key: object, anchor: object = "") -> str:
    return console_url(f"sessions_app_{model}_change", key) + (f"#call-{anchor}" if anchor else "")


def _unknown() -> Iterator[Concern]:
    for call in Call.objects.filter(state=Call.State.UNKNOWN).select_related("session").order_by("deadline")[:EACH]:
        text = f"{call.name} in {call.session} was cut short, and may have taken effect."
        yield Concern("Outcome unknown", text, _page("session", call.session_id, call.id), call, "resolve retry-call")


def _locked() -> Iterator[Concern]:
    late = timezone.now() - LATE_AFTER
    is_late = Q(due_at__lt=late) | Q(lease_until__lt=late)
    sessions = Session.objects.filter(is_late).values_list("pk", flat=True)
    calls = Call.objects.open().filter(Q(deadline__lt=late) | Q(lease_until__lt=late)).order_by()
    if held := held_by_others([*sessions[:100], *calls.values_list("session", flat=True)[:100]]):
        yield Concern("Locked", f"{counted(len(held), 'session')} held up. {LOCKED}", _page("session", min(held)))


def _undeclared() -> Iterator[Concern]:
    """Work that every live worker leaves. If none reads its queue at all, it is simply not taken."""
    workers = live_workers()
    for backlog in BACKLOGS.values():
        for need, count, start in backlog.needs():
            if need.is_lacked_by(workers):
                if need.tool:
                    rows, url = counted(count, "call"), console_url("sessions_app_pendingcall_changelist", q=need.tool)
                else:
                    rows = counted(count, "session")
                    url = console_url("sessions_app_session_changelist", state="due", agent=need.agent)
                yield Concern("Not declared", f"{rows} held up, for up to {since(start)}. {why_undeclared(need)}", url)


def _hung() -> Iterator[Concern]:
    """One for each tool and worker. It leads to the session of the oldest."""
    hung = HungHandler.objects.leased()
    groups = hung.values("worker", "call__name", "call__session__agent").annotate(count=Count("pk"), first=Min("pk"))
    for group in groups.order_by("first")[:EACH]:
        for start, call_id, session_id in hung.filter(pk=group["first"]).values_list("since", "call", "call__session"):
            text = (
                f"The tool {group['call__name']} of the agent {group['call__session__agent']} still runs for "
                f"{counted(group['count'], 'call')} that ended up to {since(start)} ago. "
                f"Other calls go on. Restarting the worker {group['worker']} stops it."
            )
            yield Concern("Handler hangs", text, _page("session", session_id, call_id))


def _outages() -> Iterator[Concern]:
    """One for each provider and agent, however many sessions wait. Two agents may differ in key or model."""
    waiting = Session.objects.in_outage()
    groups = waiting.values_list("outage_provider", "agent").annotate(count=Count("pk"), start=Min("outage_since"))
    for provider, agent, count, start in groups.order_by("start")[:EACH]:
        group = waiting.filter(outage_provider=provider, agent=agent)
        if soonest := group.order_by(F("due_at").asc(nulls_first=True)).first():
            text = f"{counted(count, 'session')} of {agent} held up, for up to {since(start)}. {why_outage(soonest)}"
            url = console_url("sessions_app_session_changelist", provider=provider, agent=agent)
            yield Concern("Waiting for a provider", text, url)


def _near_deadline() -> Iterator[Concern]:
    """Within an hour of it, with three quarters of the time gone."""
    now = timezone.now()
    soon = Call.objects.open().filter(deadline__lt=now + timedelta(hours=1)).exclude(state=Call.State.UNKNOWN)
    calls = soon.select_related("session").defer("arguments").order_by("deadline")[:100]
    for call in [call for call in calls if now - call.created_at > 3 * (call.deadline - now)][:EACH]:
        text = f"{call.name} in {call.session} times out in {until(call.deadline)}."
        yield Concern("Near its deadline", text, _page("session", call.session_id, call.id), call, "extend")


def _lost_callbacks() -> Iterator[Concern]:
    arrived = Delivery.objects.filter(call=OuterRef("call"), verdict__in=["duplicate", "conflict"])
    polled = TerminalEvent.objects.filter(source="poll", created_at__gt=timezone.now() - DAY)
    lost = polled.filter(~Exists(arrived), call__delegation__calls_back=True).order_by("-created_at")
    latest = dict(list(lost.values_list("call__name", "call__session")[:EACH])[::-1])
    for name, session_id in latest.items():
        text = f"Results from {name} had to be fetched by polling. Can it reach {options().PUBLIC_URL or 'PUBLIC_URL'}?"
        yield Concern("Callbacks do not arrive", text, _page("session", session_id))


def _failing_outbound() -> Iterator[Concern]:
    callbacks = OutboundCallback.objects.defer("outcome").order_by("-created_at")
    failing = callbacks.filter(state="sending", attempts__gte=FAILING_AFTER_TRIES)[:EACH]
    failed = callbacks.filter(state__in=["refused", "given_up"], give_up_at__gt=timezone.now() - DAY)[:EACH]
    for callback in [*failing, *failed][:EACH]:
        tries = counted(callback.attempts, "attempt")
        text = f"The result for {callback.subagent_name} is undelivered after {tries} ({callback.status})."
        yield Concern("Outbound callback failing", text, _page("outboundcallback", callback.pk), callback, "resend")


def _conflicts() -> Iterator[Concern]:
    conflicts = Delivery.objects.filter(verdict="conflict", received_at__gt=timezone.now() - DAY)
    for key, name, at in conflicts.order_by("-received_at").values_list("pk", "call__name", "received_at")[:EACH]:
        yield Concern("Conflict", f"{name} got a second, different result {since(at)} ago.", _page("delivery", key))


def _refusals() -> Iterator[Concern]:
    recently = timezone.now() - DAY
    for runtime in Runtime.objects.filter(negotiated_protocol=None, started_at__gt=recently).order_by("-id")[:EACH]:
        yield Concern("Runtime refused", f"On {runtime.worker}: {runtime.refusal}", _page("runtime", runtime.pk))
    for peer in Peer.objects.filter(heard_at__gt=recently).exclude(refusal="")[:EACH]:
        yield Concern("Remote agent refused", f"{peer.name}: {peer.refusal[:300]}", _page("peer", peer.pk))


def _untaken(workers: list[Worker]) -> Iterator[Concern]:
    due = oldest_due()
    if due and (timezone.now() - due).total_seconds() > options().LEASE_SECONDS:
        heard = max((worker.took_work_at for worker in workers if worker.took_work_at), default=None)
        alive = sum(worker.is_alive for worker in workers)
        if heard and (timezone.now() - heard).total_seconds() < options().LEASE_SECONDS:
            cause = "Workers are taking tasks, so they are behind, or one queue has no worker."
        else:
            cause = f"No worker has taken any {f'for {since(heard)}' if heard else 'yet'}. "
            cause += (
                f"With {counted(alive, 'worker')} alive, check the broker and the queues." if alive else "Start one."
            )
        url = console_url("sessions_app_session_changelist", state="due")
        yield Concern("Work is not taken", f"The oldest due work has waited {since(due)}. {cause}", url)
