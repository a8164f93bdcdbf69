"""Moving time on in a test. No clock is changed: every moment that work is scheduled for is brought nearer."""

from datetime import timedelta
from typing import Any

from django.db.models import F, Min, QuerySet
from django.utils import timezone

from sessions_app.models import Call, Delegation, Delivery, Job, KeyedEvent, OutboundCallback, Session, TerminalEvent


def _schedules() -> list[tuple[QuerySet[Any], str]]:
    return [
        *((Call.objects.open(), column) for column in ("deadline", "wakes_at", "due_at")),
        *((model.objects.all(), "due_at") for model in (Session, Delegation, OutboundCallback, Job)),
        (KeyedEvent.objects.all(), "expires_at"),
    ]


def until_next() -> timedelta | None:
    """Return the time until the next scheduled thing happens, or None if nothing is scheduled."""
    now = timezone.now()
    firsts = [rows.filter(**{f"{column}__gt": now}).aggregate(at=Min(column))["at"] for rows, column in _schedules()]
    return min((first - now for first in firsts if first), default=None)


def move_on(length: timedelta) -> None:
    """Simulate this much time passing, by moving stored times back.

    Rows are updated one by one, since one update of many could deadlock with a handler or a hook that is still running.
    """
    moments = _schedules()
    moments += [(Session.objects.all(), "outage_since"), (OutboundCallback.objects.all(), "give_up_at")]
    moments += [  # the ages of early events, and of the answers that stood in for events
        (Delivery.objects.filter(verdict=Delivery.Verdict.EARLY, call=None), "received_at"),
        (TerminalEvent.objects.filter(call__kind=Call.Kind.EVENT, source=TerminalEvent.Source.OPERATOR), "created_at"),
    ]
    for rows, column in moments:
        for key in rows.exclude(**{column: None}).values_list("pk", flat=True):
            rows.filter(pk=key).update(**{column: F(column) - length})
