"""A turn's time, laid out as bars."""

import math
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, groupby, pairwise
from typing import Any

from django.utils import timezone

from sessions_app.formatting import counted, duration
from sessions_app.models import Call, Event, Turn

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


def waterfall(turn: Turn, calls: list[Call], events: list[Any]) -> list[Row]:
    """Each of the events says whether it `is_kept`."""
    now = turn.ended_at or timezone.now()
    thinking = _model_spans([event for event in events if event.is_kept], now)
    lost = _lost_attempts([event for event in events if not event.is_kept])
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
        rows.append(Row(call.behaviour.title(call), time, [bar(start, end, call.status)], marks))
    return rows


def _model_spans(events: list[Event], now: datetime) -> list[tuple[datetime, datetime]]:
    steps = [event for event in events if event.type in ("assistant.turn_start", "assistant.message")]
    return [
        (event.created_at, following.created_at if following else now)
        for event, following in pairwise([*steps, None])
        if event and event.type == "assistant.turn_start"
    ]


def _lost_attempts(events: list[Event]) -> list[tuple[datetime, datetime]]:
    """One for each advance that asked the model, and reached no checkpoint."""
    attempts = [list(group) for _, group in groupby(events, key=lambda event: event.fence)]
    return [(attempt[0].created_at, attempt[-1].created_at) for attempt in attempts]


def _scale(moments: list[datetime]) -> dict[datetime, float]:
    """Each moment's place, from 0 to 100."""
    moments = sorted(set(moments))
    widths = (math.log1p((end - start).total_seconds() / SHORT_SECONDS) for start, end in pairwise(moments))
    places = list(accumulate(widths, initial=0.0))
    return {moment: round(100 * place / (places[-1] or 1), 2) for moment, place in zip(moments, places, strict=True)}
