"""The console's first page."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from sessions_app.formatting import duration
from sessions_app.models import Call, Delivery, Turn, UnknownTokenCount, Worker
from sessions_app.stats import Hour, last_day

from .admin_site import console_url
from .attention import concerns
from .base import COUNT_CAP, capped_count

BAR_HEIGHT = 60
WORKERS_SHOWN = 20


@dataclass(frozen=True)
class Tile:
    label: str
    count: str
    url: str
    tone: str  # a state, for its colour


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[dict[str, Any]]
    legend: list[tuple[str, str]]  # a state, and its figure in words
    peak: str


def overview() -> dict[str, Any]:
    yesterday, hours = timezone.now() - timedelta(days=1), list(last_day().values())
    workers = list(Worker.objects.filter(alive_at__gt=yesterday)[:WORKERS_SHOWN])
    turns, calls = Turn.objects.all(), Call.objects.open()
    rejected = Delivery.objects.filter(verdict="rejected", received_at__gt=yesterday)
    unknown_tokens = UnknownTokenCount.objects.filter(day__gte=yesterday.date()).aggregate(count=Sum("count"))["count"]
    return {
        "tiles": [
            _tile("running", turns.filter(state="running"), "session", "state=running", "running"),
            _tile("parked", turns.filter(state="parked"), "session", "state=parked", "parked"),
            _tile(
                "failed in 24 h", turns.filter(state="failed", ended_at__gt=yesterday), "session", "state=failed_lately"
            ),
            _tile("waiting approvals", calls.awaiting_approval(), "pendingcall", "kind__exact=permission", "parked"),
            _tile("unknown outcomes", calls.filter(state="unknown"), "pendingcall", "state=unknown"),
            _tile("rejected in 24 h", rejected, "rejectedevent", "within=24"),
        ],
        "concerns": concerns(workers),
        "charts": [
            _stacked("Turns by outcome", hours, ["completed", "cancelled", "failed"]),
            _stacked("Deliveries by verdict", hours, Delivery.Verdict.values),
            _resumes(hours),
        ],
        "workers": workers,
        "unknown_tokens": unknown_tokens,
    }


def _tile(label: str, rows: QuerySet[Any], model: str, query: str, tone: str = "failed") -> Tile:
    count = capped_count(rows)
    url = f"{console_url(f'sessions_app_{model}_changelist')}?{query}"
    label = label.removesuffix("s") if count == 1 else label
    return Tile(label, f"{COUNT_CAP:,}+" if count > COUNT_CAP else f"{count:,}", url, tone if count else "")


def _stacked(title: str, hours: list[Hour], states: list[str]) -> Chart:
    stacks = [{state: hour[state] for state in states if hour.get(state)} for hour in hours]
    totals = {state: sum(stack.get(state, 0) for stack in stacks) for state in states}
    peak = max(sum(stack.values()) for stack in stacks)
    legend = [(state, f"{total:,.0f} {state}") for state, total in totals.items() if total]
    return Chart(title, _bars(stacks, peak, "{:,.0f}".format), legend, f"{peak:,.0f} an hour")


def _resumes(hours: list[Hour]) -> Chart:
    stacks = [{"model": hour["resume_seconds"] / hour["resumes"]} if hour.get("resumes") else {} for hour in hours]
    peak = max(stack.get("model", 0) for stack in stacks)
    count, total = (sum(hour.get(key, 0) for hour in hours) for key in ("resumes", "resume_seconds"))
    longest = max(hour.get("longest_resume", 0) for hour in hours)
    legend = [("model", f"mean {duration(total / count)}, longest {duration(longest)}")] if count else []
    return Chart("Time from settled to resumed", _bars(stacks, peak, duration), legend, duration(peak))


def _bars(stacks: list[dict[str, float]], peak: float, in_words: Any) -> list[dict[str, Any]]:
    bars = []
    for index, stack in enumerate(stacks):
        top = float(BAR_HEIGHT)
        for state, amount in stack.items():
            height = BAR_HEIGHT * amount / (peak or 1)
            top -= height
            words = f"{len(stacks) - 1 - index} h ago: {in_words(amount)} {'' if state == 'model' else state}"
            bars.append(
                {"x": index * 10, "y": round(top, 2), "height": round(height, 2), "state": state, "words": words}
            )
    return bars
