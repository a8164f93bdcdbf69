"""The Overview, which is the console's first page."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import Sum
from django.utils import timezone

from sessions_app.models import Delivery, PendingCall, RejectedEvent, Turn, UnknownTokenCount, Usage, Worker
from sessions_app.text.formatting import duration, tokens_and_cost
from sessions_app.web.scope import Scope
from sessions_app.web.stats import Hour, last_day

from .attention import concerns
from .listings import Listing
from .paging import COUNT_CAP

BAR_HEIGHT = 60
WORKERS_SHOWN = 20
LAST_DAY = "in 24\N{NO-BREAK SPACE}h"


@dataclass(frozen=True)
class Tile:
    label: str
    count: str
    listing: Listing
    tone: str  # a state, for its colour
    note: str


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[dict[str, Any]]
    legend: list[tuple[str, str, Listing | None]]  # a state, its figure in words, and the rows behind that
    peak: str


def overview(scope: Scope) -> dict[str, Any]:
    yesterday, hours = timezone.now() - timedelta(days=1), list(last_day(scope).values())
    workers = list(Worker.objects.with_read_at().filter(alive_at__gt=yesterday))
    rejected = Listing(scope, RejectedEvent, within=24)
    unrecorded = rejected.rows().aggregate(count=Sum("unrecorded"))["count"]
    unknown_tokens = UnknownTokenCount.objects.filter(day__gte=yesterday.date()).aggregate(count=Sum("count"))["count"]
    return {
        "tiles": [
            _tile("queued", Listing(scope, Turn, state="queued"), "queued"),
            _tile("running", Listing(scope, Turn, state="running"), "running"),
            _tile("parked", Listing(scope, Turn, state="parked"), "parked"),
            _tile(f"failed {LAST_DAY}", _ended(scope, "failed")),
            _tile("waiting approvals", Listing(scope, PendingCall, kind__exact="permission"), "parked"),
            _tile("open questions", Listing(scope, PendingCall, kind__exact="question"), "parked"),
            _tile("unknown outcomes", Listing(scope, PendingCall, state="unknown")),
            _tile(
                f"rejected {LAST_DAY}", rejected, note=f"and {unrecorded:,} more, only counted" if unrecorded else ""
            ),
        ],
        "concerns": concerns(scope, workers),
        "charts": [
            _stacked("Turns by outcome", hours, ["completed", "cancelled", "failed"], partial(_ended, scope)),
            _stacked(
                "Deliveries by verdict",
                hours,
                Delivery.Verdict.values,
                lambda verdict: Listing(scope, Delivery, verdict__exact=verdict, within=24),
            ),
            _resumes(hours),
            _tokens(hours),
        ],
        "workers": workers[:WORKERS_SHOWN],
        "more_workers": len(workers[WORKERS_SHOWN:]),
        "unknown_tokens": 0 if scope.is_narrowed else unknown_tokens,
        "unclaimed": Listing(scope, Delivery, events="unclaimed", within=24),
    }


def _ended(scope: Scope, state: str) -> Listing:
    return Listing(scope, Turn, state=state, ended=24)


def _tile(label: str, listing: Listing, tone: str = "failed", note: str = "") -> Tile:
    label = label.removesuffix("s") if listing.count == 1 else label
    return Tile(label, listing.figure, listing, tone if listing.count else "", note)


def _stacked(title: str, hours: list[Hour], states: list[str], rows_of: Callable[[str], Listing]) -> Chart:
    stacks = [{state: hour[state] for state in states if hour.get(state)} for hour in hours]
    peak = max(sum(stack.values()) for stack in stacks)
    legend: list[tuple[str, str, Listing | None]] = []
    for state in states:
        if total := sum(stack.get(state, 0) for stack in stacks):
            rows = rows_of(state)  # its count stops at COUNT_CAP
            legend.append((state, f"{total if total > COUNT_CAP else rows.count:,.0f} {state}", rows))
    return Chart(title, _bars(stacks, peak, "{:,.0f}".format), legend, f"{peak:,.0f} an hour")


def _resumes(hours: list[Hour]) -> Chart:
    stacks = [{"model": hour["resume_seconds"] / hour["resumes"]} if hour.get("resumes") else {} for hour in hours]
    peak = max(stack.get("model", 0) for stack in stacks)
    count, total = (sum(hour.get(key, 0) for hour in hours) for key in ("resumes", "resume_seconds"))
    longest = max(hour.get("longest_resume", 0) for hour in hours)
    legend: list[Any] = (
        [("model", f"mean {duration(total / count)}, longest {duration(longest)}", None)] if count else []
    )
    return Chart("Time from settled to resumed", _bars(stacks, peak, duration), legend, duration(peak))


def _tokens(hours: list[Hour]) -> Chart:
    usages = [Usage.of(hour) if hour.get("count") else Usage() for hour in hours]
    stacks: list[dict[str, float]] = [
        {"model": each.input_tokens + each.output_tokens} if each.requests else {} for each in usages
    ]
    peak, total = max(stack.get("model", 0) for stack in stacks), sum(usages, Usage())
    legend: list[Any] = [("model", tokens_and_cost(total), None)] if total.requests else []
    return Chart("Tokens and cost", _bars(stacks, peak, "{:,.0f} tokens".format), legend, f"{peak:,.0f} an hour")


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
