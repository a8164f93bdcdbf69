"""What needs a person, worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Count, Exists, F, Min, OuterRef
from django.urls import reverse
from django.utils import timezone

from sessions_app.conf import options
from sessions_app.formatting import counted, since, until
from sessions_app.models import Call, Delivery, OutboundCallback, Peer, Runtime, Session, TerminalEvent, Worker
from sessions_app.stats import oldest_due

from .why import why_outage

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
    finders = [_unknown, _outages, _near_deadline, _lost_callbacks, _failing_outbound, _conflicts, _refusals]
    return [*(concern for find in finders for concern in find()), *_untaken(workers)]


def _page(model: str, key: object, anchor: object = "") -> str:
    return reverse(f"admin:sessions_app_{model}_change", args=[key]) + (f"#call-{anchor}" if anchor else "")


def _unknown() -> Iterator[Concern]:
    for call in Call.objects.filter(state=Call.State.UNKNOWN).select_related("session").order_by("deadline")[:EACH]:
        text = f"{call.name} in {call.session} lost its worker, and may have taken effect."
        yield Concern("Outcome unknown", text, _page("session", call.session_id, call.id), call, "resolve retry-call")


def _outages() -> Iterator[Concern]:
    """One for each provider and agent, however many sessions wait. Two agents may differ in key or model."""
    waiting = Session.objects.in_outage()
    groups = waiting.values_list("outage_provider", "agent").annotate(count=Count("pk"), start=Min("outage_since"))
    for provider, agent, count, start in groups.order_by("start")[:EACH]:
        group = waiting.filter(outage_provider=provider, agent=agent)
        if soonest := group.order_by(F("due_at").asc(nulls_first=True)).first():
            text = f"{counted(count, 'session')} of {agent} held up, for up to {since(start)}. {why_outage(soonest)}"
            url = reverse("admin:sessions_app_session_changelist", query={"provider": provider, "agent": agent})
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
            cause = f"No worker has been heard from {f'for {since(heard)}' if heard else 'yet'}. "
            cause += (
                f"With {counted(alive, 'worker')} alive, check the broker and the queues." if alive else "Start one."
            )
        url = reverse("admin:sessions_app_session_changelist") + "?state=due"
        yield Concern("Work is not taken", f"The oldest due work has waited {since(due)}. {cause}", url)
