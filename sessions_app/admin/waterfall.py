"""A turn's time, laid out as bars."""

import math
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise

from django.utils import timezone

from sessions_app.engine.calls.origin import kind_of
from sessions_app.models import Call, Entry, Turn
from sessions_app.text.formatting import counted, duration

# A stretch between two moments is as wide as the logarithm of its length, so days and milliseconds both show.
SHORT_SECONDS = 0.05
NARROWEST = 0.6
MARKS = {
    "accepted": "✓",
    "duplicate": "=",
    "rejected": "✕",
    "conflict": "!",
    "late": "»",
    "held": "?",
    "noted": "i",
    "early": "«",
}
Span = tuple[datetime, datetime]


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    state: str


@dataclass(frozen=True)
class Mark:
    left: float
    verdict: str
    symbol: str


@dataclass(frozen=True)
class Row:
    label: str
    time: str
    bars: list[Bar]
    marks: list[Mark]


def waterfall(turn: Turn, calls: list[Call], entries: list[Entry], fence: int | None) -> list[Row]:
    """Lay out a turn's model requests and calls. `fence` is that of the advance that is under way, if one is."""
    now = turn.ended_at or timezone.now()
    thinking, lost = _model_spans(entries, fence, now)
    waits = {
        call: (call.created_at, call.terminal_event.created_at if call.state == "settled" else now) for call in calls
    }
    moments = [moment for span in (*thinking, *lost, *waits.values()) for moment in span]
    at = _scale([turn.created_at, *moments, *(each.received_at for call in calls for each in call.deliveries.all())])

    def bar(start: datetime, end: datetime, state: str) -> Bar:
        left = min(at[start], 100 - NARROWEST)
        return Bar(left, round(max(at[end] - left, NARROWEST), 2), state)

    model_time = duration(sum((end - start).total_seconds() for start, end in thinking))
    rows = [Row("model", model_time, [bar(*span, "model") for span in thinking], [])] if thinking else []
    if lost:
        rows.append(Row("not kept", counted(len(lost), "attempt"), [bar(*span, "failed") for span in lost], []))
    for call, (start, end) in waits.items():
        marks = [Mark(at[each.received_at], each.verdict, MARKS[each.verdict]) for each in call.deliveries.all()]
        time = f"{duration(end - start)}, {call.status}"
        rows.append(Row(call.name + kind_of(call).words.suffix, time, [bar(start, end, call.status)], marks))
    return rows


def _model_spans(entries: list[Entry], fence: int | None, now: datetime) -> tuple[list[Span], list[Span]]:
    """Return when the model was at work: for each request that was kept, and for each advance that was not."""
    kinds = Entry.Kind.MODEL_REQUEST, Entry.Kind.REPLY
    steps = sorted((entry for entry in entries if entry.kind in kinds), key=lambda entry: entry.created_at)
    ends = [entry.created_at for entry in entries if entry.kind == Entry.Kind.USAGE]
    kept, lost = list[Span](), dict[int, Span]()
    for request, following in pairwise([*steps, None]):
        if not request or request.kind != Entry.Kind.MODEL_REQUEST:
            continue
        start, end, attempt = (
            request.created_at,
            following.created_at if following else now,
            request.data.get("attempt"),
        )
        if attempt in (None, fence) or (following and following.kind == Entry.Kind.REPLY):
            kept.append((start, end))
        else:
            lost[attempt] = (
                lost.get(attempt, (start,))[0],
                max(at for at in (start, *ends) if start <= at <= max(end, start)),
            )
    return kept, list(lost.values())


def _scale(moments: list[datetime]) -> dict[datetime, float]:
    """Map each moment to its horizontal position, from 0 to 100."""
    moments = sorted(set(moments))
    widths = (math.log1p((end - start).total_seconds() / SHORT_SECONDS) for start, end in pairwise(moments))
    places = list(accumulate(widths, initial=0.0))
    return {moment: round(100 * place / (places[-1] or 1), 2) for moment, place in zip(moments, places, strict=True)}
