"""Concerns about MCP servers that are down, or whose tools are faulty, missing or changed."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.text import Truncator

from sessions_app.admin.listings import Listing
from sessions_app.models import MCPListing, Session
from sessions_app.text.formatting import since
from sessions_app.web.scope import Scope

from .concern import Concern

# A server is asked only when a session needs it, so older trouble may be over, or of a declaration that is gone.
ASKED_WITHIN = timedelta(hours=1)
CHANGED_WITHIN = timedelta(days=1)
CHARACTERS = 400


def causes(scope: Scope) -> Iterator[Concern]:
    """Yield a concern for each problem of each MCP server.

    It links to the session that the server was last asked for, which shows whose credentials were used.
    """
    now = timezone.now()
    has_trouble = Q(asked_at__gt=now - ASKED_WITHIN) & ~Q(failure="", lacking="", faults="")
    recent = scope.narrow(MCPListing.objects.filter(asked_at__gt=now - CHANGED_WITHIN)).defer("tools", "instructions")
    found = recent.filter(has_trouble | Q(changed_at__gt=now - CHANGED_WITHIN)).order_by("agent", "name", "-asked_at")
    for (agent, name), group in groupby(found, lambda listing: (listing.agent, listing.name)):
        troubles = [(title, text, listing) for listing in group for title, text in _troubles(listing, now)]
        for title in dict.fromkeys(each[0] for each in troubles):
            (_, text, latest), *rest = (each for each in troubles if each[0] == title)
            others = f" Other URLs or credentials with the same trouble: {len(rest):,}." if rest else ""
            session = Session(pk=latest.session_id, agent=agent) if latest.session_id else None
            text = f"{name} of {session or agent} {Truncator(text).chars(CHARACTERS)}{others}"
            yield Concern(f"MCP server {name} {title}", text, session or Listing(scope, Session, agent=agent))


def _troubles(listing: MCPListing, now: Any) -> Iterator[tuple[str, str]]:
    if listing.asked_at > now - ASKED_WITHIN:
        if listing.failing_since:
            times = f"has failed for {since(listing.failing_since)}, and was last asked {since(listing.asked_at)} ago."
            yield "is down", f"{times} It {listing.failure}"
        elif listing.lacking:
            yield "lacks tools", f"does not have tools that its declaration names: {listing.lacking}."
        if listing.faults and not listing.failing_since:
            yield "has faulty tools", f"lists tools that cannot be offered as they are: {listing.faults}."
    if listing.changed_at and listing.changed_at > now - CHANGED_WITHIN:
        yield "changed its tools", f"{listing.change}, {since(listing.changed_at)} ago."
