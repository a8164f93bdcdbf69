"""Finding a session from any id that a person might hold."""

import re
from typing import Any
from uuid import UUID

from sessions_app.models import Call, Delegation, OutboundCallback, Session, Turn

MOST = 50


def sessions_for(term: str) -> set[UUID]:
    """By a session, turn or call id (or its first 8 digits), or a request's, a remote session's or a caller's."""
    term = term.strip().strip("\"'")
    if not term or not term.isprintable():
        return set()
    lookups: list[Any] = [
        Call.objects.filter(request_id__in={term, term.lower()}).values_list("session_id"),
        Delegation.objects.filter(remote_session_id=term).values_list("call__session_id"),
        OutboundCallback.objects.filter(call_id=term).values_list("turn__session_id"),
    ]
    if re.fullmatch(r"[0-9a-f]{8,32}", digits := term.lower().replace("-", "")):
        span = UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))
        lookups += [
            Session.objects.filter(id__range=span).values_list("id"),
            Turn.objects.filter(id__range=span).values_list("session_id"),
            Call.objects.filter(id__range=span).values_list("session_id"),
        ]
    return {session_id for lookup in lookups for (session_id,) in lookup.order_by()[:MOST]}
