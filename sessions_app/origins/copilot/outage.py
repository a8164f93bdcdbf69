"""A provider's outage, as one more wait: the session's row says when to try again, and no thread is held."""

import random
from typing import Any

from django.db.models.functions import Now

from sdk_bridge.providers.errors import Outage
from sessions_app.conf import options
from sessions_app.engine.jobs import Fail, JobError, JobOutcome, Snooze
from sessions_app.models import Session, database_now, printable
from sessions_app.text.formatting import duration

SHORTEST_WAIT_SECONDS = 1
LONGEST_WAIT_SECONDS = 60  # unless the provider asks for more
JITTER = 1.25


def outcome(session: Session, outage: Outage, cause: JobError, ending: dict[str, Any]) -> JobOutcome:
    """Snooze for as long as the outage has lasted so far, so that waits double. The last try comes when time is up."""
    so_far = (database_now() - session.outage_since).total_seconds() if session.outage_since else 0
    if so_far >= (limit := options().OUTAGE_SECONDS):
        words = f"Gave up after waiting {duration(limit)} (OUTAGE_SECONDS). {cause.message}"
        return Fail(JobError(cause.code, words), fields=ending)
    wait = max(outage.retry_after, min(max(so_far, SHORTEST_WAIT_SECONDS), LONGEST_WAIT_SECONDS))
    fields = {"outage_since": session.outage_since or Now(), "outage_provider": printable(outage.host)}
    return Snooze(min(wait * random.uniform(1, JITTER), limit - so_far), cause, is_counted=False, fields=fields)
