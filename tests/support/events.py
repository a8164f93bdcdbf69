"""Reading the runtime's raw events of a turn or a session, and storing some as an advance does."""

from django.utils import timezone

from sessions_app.models import EventBatch, Session, Turn
from sessions_app.origins.copilot.raw_events import RawEvent, events_after, rows_for
from sessions_app.origins.copilot.translation import entry_for


def raw_events(row=None, type=None, *, kept=None):
    """Of a turn, a session, or else of all sessions."""
    place = {"turn": row} if isinstance(row, Turn) else {"session": row} if isinstance(row, Session) else {}
    events = events_after(EventBatch.objects.filter(**place), 0)
    return [event for event in events if type in (None, event.type) and kept in (None, event.is_kept)]


def add_event(turn, type, data):
    """Store an event with its entry in the log, and return it as it is read back."""
    for row in (entry_for(turn, type, data), *rows_for(turn, 1, [RawEvent(type, data, timezone.now())])):
        if row:
            row.save()
    return raw_events(turn)[-1]
