"""A provider's outage, as one more wait: the session's row says when to try again, and no thread is held."""

import random
from typing import Any

from django.db.models.functions import Now

from sdk_bridge.providers.errors import Outage
from sessions_app.conf import options
from sessions_app.formatting import duration
from sessions_app.models import Session
from sessions_app.models.fields import printable
from sessions_app.models.work import database_now, in_seconds

SHORTEST_WAIT_SECONDS = 1
LONGEST_WAIT_SECONDS = 60  # unless the provider asks for more
JITTER = 1.25


def has_lasted_too_long(session: Session) -> bool:
    return _seconds_so_far(session) >= options().OUTAGE_SECONDS


def given_up(cause: str) -> str:
    return f"Gave up after waiting {duration(options().OUTAGE_SECONDS)} (OUTAGE_SECONDS). {cause}"


def waiting_fields(session: Session, outage: Outage) -> dict[str, Any]:
    """Each wait is as long as the outage so far, so waits double. The last try is made when the time is up."""
    so_far = _seconds_so_far(session)
    wait = max(outage.retry_after, min(max(so_far, SHORTEST_WAIT_SECONDS), LONGEST_WAIT_SECONDS))
    return {
        "due_at": in_seconds(min(wait * random.uniform(1, JITTER), options().OUTAGE_SECONDS - so_far)),
        "attempts": session.attempts - 1,  # an outage uses up no attempts
        "outage_since": session.outage_since or Now(),
        "outage_provider": printable(outage.host),
    }


def _seconds_so_far(session: Session) -> float:
    return (database_now() - session.outage_since).total_seconds() if session.outage_since else 0
