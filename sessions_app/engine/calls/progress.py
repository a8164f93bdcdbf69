"""Progress that a job, a callee or an MCP server reports. It is only shown, and never settles or wakes anything."""

from typing import Any

from sdk_bridge import jsontext
from sessions_app.engine.db import limited_transaction, lock_session
from sessions_app.models import Call, Notification, printable
from sessions_app.redaction import storable, without_tokens

KEPT_PER_CALL = 20
DATA_CHARACTERS = 8000


def record_progress(call: Call, status: str, event_type: str, data: Any) -> None:
    """Store a report of a call's progress. Only the latest few are kept, and none once the call has ended."""
    data, event_type = storable(data), printable(without_tokens(event_type)[:100])
    if len(text := jsontext.dumps(data)) > DATA_CHARACTERS:
        data = f"{text[:DATA_CHARACTERS]}…"
    with limited_transaction():
        lock_session(call.session_id)  # guard: progress locks the session
        newest = list(Notification.objects.filter(call=call).order_by("-id"))
        repeated = newest and (newest[0].status, newest[0].type, newest[0].data) == (status, event_type, data)
        if not repeated and Call.objects.filter(pk=call.pk).open().exists():  # guard: only an open call takes progress
            Notification.objects.create(call=call, status=status, type=event_type, data=data)
            Notification.objects.filter(pk__in=[old.pk for old in newest[KEPT_PER_CALL - 1 :]]).delete()
