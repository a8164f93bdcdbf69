"""Prometheus metrics. They are read from the database, so any one web process gives the whole picture."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import product
from typing import Any

from django.db.models import Count, Min, Q, QuerySet, Sum
from django.db.models.functions import Coalesce
from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework.request import Request

from sessions_app.engine.calls.kind import KINDS
from sessions_app.engine.requirements import live_workers
from sessions_app.models import (
    USAGE,
    Call,
    Checkpoint,
    Delivery,
    Entry,
    Hook,
    HungHandler,
    Session,
    Turn,
    Usage,
    database_now,
    sums,
)
from sessions_app.origins.watched.models import WatchedServer
from sessions_app.web.scope import Scope
from sessions_app.web.stats import oldest_due

from .user_view import UserView

WINDOW = timedelta(minutes=5)
RESUME_BUCKETS = (0.025, 0.1, 0.25, 1, 5, 30, 120)


class MetricsView(UserView):
    needs = {"GET": "view_session"}
    is_site_wide = True

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(Figures()), CONTENT_TYPE_LATEST)


class Figures(Collector):
    def collect(self) -> Iterator[Metric]:
        now, turns = database_now(), Turn.objects.all()
        ended, deliveries = (
            turns.filter(ended_at__gt=now - WINDOW),
            Delivery.objects.filter(received_at__gt=now - WINDOW),
        )
        yield _counts(
            "open_turns", "Turns that have not ended.", turns, state=[state.value for state in Turn.OPEN_STATES]
        )
        yield _counts(
            "recent_turns", "Turns that ended in the last 5 minutes.", ended, state=["completed", "failed", "cancelled"]
        )
        yield _counts(
            "waits", "Open calls.", Call.objects.open(), kind=list(KINDS), state=["pending", "running", "unknown"]
        )
        yield _counts(
            "recent_deliveries",
            "Callbacks and events of the last 5 minutes.",
            deliveries,
            verdict=Delivery.Verdict.values,
        )
        waited = max((now - (oldest_due(Scope()) or now)).total_seconds(), 0)
        yield GaugeMetricFamily("layover_oldest_due_seconds", "How long the oldest due work has waited.", waited)
        down = now - (Session.objects.in_outage().aggregate(since=Min("outage_since"))["since"] or now)
        help_text = "How long the session that has waited longest for its provider has done so."
        yield GaugeMetricFamily("layover_oldest_outage_seconds", help_text, down.total_seconds())
        yield GaugeMetricFamily("layover_workers", "Workers that are alive.", len(live_workers()))
        failing = Hook.objects.failing().count()
        yield GaugeMetricFamily("layover_failing_hooks", "Hooks that keep failing.", failing)
        yield _hung_handlers()
        yield _server_silences()
        yield from _usage(Entry.objects.filter(kind=USAGE, created_at__gt=now - WINDOW))
        yield from _resumes(Checkpoint.objects.filter(created_at__gt=now - WINDOW).exclude(resume_seconds=None))


def _counts(name: str, help_text: str, rows: QuerySet[Any], **labels: list[str]) -> Metric:
    """Make a gauge that counts rows by these labels. Every combination of values has a series, if only a zero."""
    family = GaugeMetricFamily(f"layover_{name}", help_text, labels=list(labels))
    wanted = rows.filter(**{f"{label}__in": values for label, values in labels.items()})
    counts = {row[:-1]: row[-1] for row in wanted.order_by().values_list(*labels).annotate(Count("pk"))}
    for values in product(*labels.values()):
        family.add_metric(values, counts.get(values, 0))
    return family


def _hung_handlers() -> Metric:
    help_text = "Handlers that still run after their call timed out or was cancelled."
    family = GaugeMetricFamily("layover_hung_handlers", help_text, labels=["agent", "tool"])
    hung = HungHandler.objects.leased().values_list("call__session__agent", "call__name")
    for agent, tool, count in hung.annotate(Count("pk")):
        family.add_metric([agent, tool], count)
    return family


def _server_silences() -> Metric:
    help_text = "How long ago each watched server was last heard."
    family = GaugeMetricFamily("layover_server_silence_seconds", help_text, labels=["server"])
    now = database_now()
    for name, heard_at in WatchedServer.objects.values_list("name", Coalesce("heard_at", "created_at")):
        family.add_metric([name], max((now - heard_at).total_seconds(), 0))
    return family


def _usage(requests: QuerySet[Entry]) -> Iterator[Metric]:
    """Yield each agent's model requests, tokens and cost. An agent has a cost only if some price is known."""
    lately = "of the last 5 minutes."
    counts = GaugeMetricFamily("layover_recent_model_requests", f"Model requests {lately}", labels=["agent", "price"])
    tokens = GaugeMetricFamily("layover_recent_tokens", f"Tokens {lately}", labels=["agent", "direction"])
    cost = GaugeMetricFamily("layover_recent_cost_dollars", f"Known cost {lately}", labels=["agent"])
    for row in requests.order_by().values("session__agent").annotate(**sums()):
        agent, usage = row["session__agent"], Usage.of(row)
        counts.add_metric([agent, "known"], usage.requests - usage.unpriced_requests)
        counts.add_metric([agent, "unknown"], usage.unpriced_requests)
        tokens.add_metric([agent, "input"], usage.input_tokens)
        tokens.add_metric([agent, "output"], usage.output_tokens)
        if usage.requests > usage.unpriced_requests:
            cost.add_metric([agent], float(usage.known_cost))
    yield from (counts, tokens, cost)


def _resumes(checkpoints: QuerySet[Checkpoint]) -> Iterator[Metric]:
    """Yield resume times as gauges in a histogram's shape.

    Typed as a histogram, they would be taken for counters that never fall.
    """
    buckets = {str(edge): Count("pk", filter=Q(resume_seconds__lte=edge)) for edge in RESUME_BUCKETS}
    found = checkpoints.aggregate(**buckets, all=Count("pk"), total=Sum("resume_seconds", default=0))
    name, help_text = "layover_recent_resume_seconds", "Resumes of the last 5 minutes"
    family = GaugeMetricFamily(
        f"{name}_bucket", f"{help_text}, by time from a call's end to its handover.", labels=["le"]
    )
    for edge, count in [*((edge, found[edge]) for edge in buckets), ("+Inf", found["all"])]:
        family.add_metric([edge], count)
    yield family
    yield GaugeMetricFamily(f"{name}_gcount", f"{help_text}.", found["all"])
    yield GaugeMetricFamily(f"{name}_gsum", f"{help_text}: their seconds together.", found["total"])
