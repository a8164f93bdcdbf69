"""Concerns about work that has failed, or is about to."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef
from django.utils import timezone

from sdk_bridge.copilot.errors import PROTOCOL_REFUSED
from sessions_app.admin.listings import Listing
from sessions_app.admin.why import time_left
from sessions_app.conf import options
from sessions_app.engine.requirements import live_workers
from sessions_app.models import (
    Delivery,
    Hook,
    OutboundCallback,
    Peer,
    PendingCall,
    Runtime,
    Session,
    TerminalEvent,
    Turn,
)
from sessions_app.text.formatting import counted, since
from sessions_app.web.scope import Scope

from .concern import CAUSES_SHOWN, Concern, by_cause, for_each_cause, for_each_row, shorten

DAY = timedelta(days=1)


def unknown_outcomes(scope: Scope) -> Iterator[Concern]:
    yield from for_each_row(
        "Outcome unknown",
        Listing(scope, PendingCall, state="unknown"),
        lambda call: f"{call.name} in {call.session} was cut short, and may have taken effect.",
        "resolve retry-call",
    )


def concerns(scope: Scope) -> Iterator[Concern]:
    runtimes, failed = _refused_runtimes(), Listing(scope, Turn, failure="open", ended=24)
    retried, hooks = Listing(scope, Session, state="retrying"), Listing(scope, Hook, trouble="failing")
    named = {runtime.refusal_code for runtime in runtimes} - {""}
    yield from for_each_cause(_refused(scope, runtimes), Listing(scope, Runtime))
    yield from for_each_cause(_remote_agents(scope), Listing(scope, Peer))
    yield from for_each_cause(_retried(retried, named), retried)
    yield from for_each_cause(_failed_turns(failed, named), failed)
    yield from for_each_row(
        "Near its deadline",
        Listing(scope, PendingCall, state="near_deadline"),
        lambda call: f"{call.name} in {call.session}. {time_left(call)}",
        "extend",
    )
    yield from _lost_callbacks(scope)
    yield from for_each_cause(_hooks(hooks), hooks)
    yield from for_each_row(
        "Outbound callback failing", Listing(scope, OutboundCallback, trouble="failing"), _undelivered, "resend"
    )
    yield from for_each_row(
        "Conflict",
        Listing(scope, Delivery, verdict__exact="conflict", within=24),
        lambda delivery: f"{delivery.call.name} got a second, different result {since(delivery.received_at)} ago.",
    )


def _refused_runtimes() -> list[Runtime]:
    """Return the latest runtime that failed to start, for each cause of the last day that still applies.

    A cause is over once a runtime has started for its worker, or for one in its place.
    """
    recent = Runtime.objects.filter(started_at__gt=timezone.now() - DAY, server=None)
    later = recent.filter(refusal="", pk__gt=OuterRef("pk"))
    refused = recent.exclude(refusal="").filter(~Exists(later.filter(worker=OuterRef("worker"))))
    found = list(refused.annotate(has_later=Exists(later)).order_by("id"))
    alive = {worker.name for worker in live_workers()} if found else set()
    return list({each.refusal_code: each for each in found if each.worker in alive or not each.has_later}.values())


def _refused(scope: Scope, runtimes: list[Runtime]) -> Iterator[Concern]:
    for runtime in runtimes:
        sessions = Listing(scope, Session, runtime=runtime.pk)
        if sessions.count or not scope.is_narrowed:
            where = f"on {runtime.worker}, {since(runtime.started_at)} ago"
            text = f"{sessions.counted('session')} got no runtime, the last {where}: {shorten(runtime.refusal)}"
            title = "Runtime refused" if runtime.refusal_code == PROTOCOL_REFUSED else "Runtime does not start"
            yield Concern(title, text, sessions)


def _remote_agents(scope: Scope) -> Iterator[Concern]:
    recently = timezone.now() - DAY
    in_trouble = Peer.objects.filter(failed_at__gt=recently) | Peer.objects.filter(heard_at__gt=recently).exclude(
        refusal=""
    )
    for peer in scope.narrow(in_trouble).order_by("name"):
        sessions = Listing(scope, Session, peer=peer.pk)
        start = f"{sessions.counted('session')} called {peer.name}, which"
        if peer.failing_since:
            text = f"{start} has been failing for {since(peer.failing_since)}: {shorten(peer.failure)}"
            yield Concern("Remote agent unreachable", text, sessions)
        else:
            yield Concern(
                "Remote agent refused", f"{start} refused {since(peer.heard_at)} ago: {shorten(peer.refusal)}", sessions
            )


def _retried(retried: Listing, named: set[str]) -> Iterator[Concern]:
    """Yield a concern for each cause of failed attempts, except for the codes that are `named` already."""
    for sessions, last in by_cause(retried, "created_at", agent="agent", cause="last_error_code"):
        if last.last_error_code not in named:
            start = f"{sessions.counted('session')} of {last.agent} had an attempt fail, and will try again"
            yield Concern("Attempts fail", f"{start}: {shorten(last.last_error)}", sessions)


def _failed_turns(failed: Listing, named: set[str]) -> Iterator[Concern]:
    for turns, last in by_cause(failed, "ended_at", agent="session__agent", cause="error_code"):
        if last.error_code not in named:
            start = f"{turns.counted('turn')} of {turns.chosen['agent']} failed, the last {since(last.ended_at)} ago"
            yield Concern("Turns failed", f"{start}: {shorten(last.error)}", turns)


def _hooks(failing: Listing) -> Iterator[Concern]:
    for hooks, last in by_cause(failing, "created_at", agent="session__agent", hook="name", cause="last_error_code"):
        what = "hung" if last.is_slow else "failed again and again"
        text = f"{hooks.counted('run')} of {last.name} of {hooks.chosen['agent']} {what}: {shorten(last.last_error)}"
        yield Concern("Hook keeps failing", text, hooks)


def _lost_callbacks(scope: Scope) -> Iterator[Concern]:
    arrived = Delivery.objects.filter(call=OuterRef("call"), verdict__in=["duplicate", "conflict"])
    polled = TerminalEvent.objects.filter(source="poll", created_at__gt=timezone.now() - DAY)
    lost = scope.narrow(polled).filter(~Exists(arrived), call__delegation__calls_back=True)
    for name, peer in lost.values_list("call__name", "call__delegation__peer").distinct()[:CAUSES_SHOWN]:
        sessions, address = Listing(scope, Session, peer=peer), options().PUBLIC_URL or "PUBLIC_URL"
        text = f"Results from {name} had to be fetched by polling. Can it reach {address}?"
        yield Concern("Callbacks do not arrive", text, sessions)


def _undelivered(callback: Any) -> str:
    tries = counted(callback.tries.count(), "attempt")
    return (
        f"The result for {callback.subagent_name} at {callback.host} is undelivered after {tries} ({callback.status})."
    )
