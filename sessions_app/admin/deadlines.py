"""The deadline that counts for a call: its own, or an earlier one of a call above it, whose end cancels it."""

from collections.abc import Iterator
from functools import reduce
from operator import attrgetter, or_
from typing import Any

from django.db.models import Exists, OuterRef, Q

from sessions_app.engine.limits import MAX_DEPTH
from sessions_app.models import Call

# From a call to each call above it: the remote call that it stands under, and the calls that started its sessions.
PATHS = ["parent", *(f"session__{'parent__' * level}parent_call" for level in range(MAX_DEPTH))]
TOP_SESSION = "session" + "__parent" * MAX_DEPTH


def with_calls_above(calls: Any) -> Any:
    """Join the calls above each one to a queryset, so that `calls_above` makes no query."""
    return calls.select_related(*PATHS, TOP_SESSION).defer(*(f"{path}__arguments" for path in PATHS))


def is_above_any(calls: Any) -> Q:
    """Return the condition that a call's end would cancel one of these calls."""
    below = (Q(Exists(calls.filter(**{path: OuterRef("pk")}))) for path in PATHS)
    return Q(kind__in=[Call.Kind.AGENT, Call.Kind.REMOTE]) & reduce(or_, below)


def calls_above(call: Call) -> Iterator[Call]:
    """Yield the calls whose end cancels this one, nearest first."""
    if call.parent:
        yield call.parent
    session = call.session
    while session.parent_call and session.parent:
        yield session.parent_call
        session = session.parent


def first_to_end(call: Call) -> Call:
    """Return the call whose deadline ends this one. That is the call itself, unless one above it times out sooner."""
    timed = [each for each in (call, *calls_above(call)) if each.deadline and (each.is_open or each is call)]
    return min(timed, key=attrgetter("deadline"), default=call)


def name_from_below(call: Call, above: Call) -> str:
    """Name a call above this one without its tool or session, which the reader may not be allowed to see."""
    return "its remote call" if above.pk == call.parent_id else "a parent session's call"
