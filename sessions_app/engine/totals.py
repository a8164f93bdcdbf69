"""Summing tokens and cost."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from sessions_app.agents import Agent
from sessions_app.models import USAGE, Entry, Session, Usage, printable, sums

from . import limits
from .errors import InvalidInput


def usage(
    *,
    agent: Agent | str | None = None,
    owner: Any = ...,
    metadata: dict[str, Any] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Usage:
    """Sum the usage of the model requests that meet every filter given, from `since` up to, but without, `until`.

    An `owner` of None stands for the sessions that have none, so that a deleted user's is not the whole site's.
    """
    sessions = Session.objects.with_metadata(**limits.metadata(metadata))
    if agent is not None:
        sessions = sessions.filter(agent=agent.name if isinstance(agent, Agent) else printable(agent))
    if owner is not ...:
        sessions = sessions.filter(owner=None if owner is None else limits.owner_id(owner))
    return usage_of_sessions(sessions, since, until)


def usage_of_sessions(sessions: QuerySet[Session], since: datetime | None, until: datetime | None) -> Usage:
    requests = Entry.objects.filter(kind=USAGE)
    if sessions.query.has_filters():
        requests = requests.filter(session__in=sessions.values("pk"))
    for name, lookup, moment in (("since", "created_at__gte", since), ("until", "created_at__lt", until)):
        if not isinstance(moment, datetime | None):
            raise InvalidInput(f"`{name}` must be a datetime, not {type(moment).__name__}.")
        requests = requests.filter(**{lookup: moment}) if moment else requests
    return Usage.of(requests.aggregate(**sums()))
