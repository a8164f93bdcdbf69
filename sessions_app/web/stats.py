"""Figures about the whole deployment, for the console and the metrics. Nothing here writes a row."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Max, QuerySet, Sum
from django.db.models.functions import TruncHour
from django.utils import timezone

from sessions_app.models import (
    USAGE,
    Call,
    Checkpoint,
    Delegation,
    Delivery,
    Entry,
    Job,
    OutboundCallback,
    Session,
    Turn,
    sums,
)

from .scope import Scope

HOURS = 24
HOUR = timedelta(hours=1)
SETTLING_TIME = timedelta(minutes=2)  # a row is stamped a little before it is committed

Hour = dict[str, float]


def oldest_due(scope: Scope) -> datetime | None:
    """Return the time since which the oldest due or abandoned work has waited for a worker, if there is any."""
    moments = [
        moment
        for rows in (Session.objects, Call.objects, Delegation.objects, OutboundCallback.objects, Job.objects)
        for waiting, since in ((rows.due(), "due_at"), (rows.abandoned(), "lease_until"))
        for moment in scope.narrow(waiting).order_by(since).values_list(since, flat=True)[:1]
    ]
    return min(moments, default=None)


def last_day(scope: Scope) -> dict[datetime, Hour]:
    """Return the figures of exactly the last 24 hours, by hour and oldest first.

    The first and the last hour are therefore partial. For the whole site, a whole hour that is over is counted once and
    then cached. Failed turns are never cached, since they can be retried.
    """
    now = timezone.now()
    start, this_hour = now - HOURS * HOUR, now.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    first, *others = (this_hour - HOUR * n for n in reversed(range(HOURS + 1)))
    keys = {hour: f"layover:hour:{hour:%Y%m%d%H}" for hour in others}
    known = {} if scope.is_narrowed else cache.get_many(keys.values())
    uncached = next(hour for hour, key in keys.items() if key not in known)
    counted = _count(scope, uncached, now + HOUR)
    hours = {first: _count(scope, start, first + HOUR)[first]}
    hours |= {hour: known.get(key, counted[hour]) for hour, key in keys.items()}
    over = {key: hours[hour] for hour, key in keys.items() if key not in known and hour + HOUR + SETTLING_TIME < now}
    cache.set_many({} if scope.is_narrowed else over, (HOURS + 1) * 3600)
    failed = scope.narrow(Turn.objects.filter(state=Turn.State.FAILED, ended_at__gt=start)).order_by()
    failures = dict(failed.values_list(TruncHour("ended_at", tzinfo=UTC)).annotate(Count("pk")))
    return {hour: {**counts, "failed": failures.get(hour, 0)} for hour, counts in hours.items()}


def _count(scope: Scope, since: datetime, until: datetime) -> defaultdict[datetime, Hour]:
    """Compute each hour's figures within one range of time.

    Given two ranges at once, PostgreSQL would read the whole index of usage.
    """

    def by_hour(rows: QuerySet[Any], moment: str, *fields: str) -> QuerySet[Any]:
        in_time = scope.narrow(rows).filter(**{f"{moment}__range": (since, until)})
        return in_time.order_by().values_list(TruncHour(moment, tzinfo=UTC), *fields)

    hours: defaultdict[datetime, Hour] = defaultdict(dict)
    for hour, state, count in by_hour(Turn.objects.all(), "ended_at", "state").annotate(Count("pk")):
        hours[hour][state] = count
    for hour, verdict, count in by_hour(Delivery.objects.all(), "received_at", "verdict").annotate(Count("pk")):
        hours[hour][verdict] = count
    resumes = by_hour(Checkpoint.objects.exclude(resume_seconds=None), "created_at")
    for hour, count, total, longest in resumes.annotate(Count("pk"), Sum("resume_seconds"), Max("resume_seconds")):
        hours[hour] |= {"resumes": count, "resume_seconds": total, "longest_resume": longest}
    for hour, *values in by_hour(Entry.objects.filter(kind=USAGE), "created_at").annotate(**sums()):
        hours[hour] |= zip(sums(), values, strict=True)
    return hours
