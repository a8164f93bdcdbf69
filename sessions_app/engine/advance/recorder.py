"""Storing a runtime's events as they come, in batches."""

import time

from sdk_bridge.copilot import events
from sessions_app.models import Event, Turn
from sessions_app.redaction import storable

# Other ephemeral events are deltas and snapshots of the whole conversation.
KEPT_EPHEMERAL = {"assistant.usage", "session.truncation", *events.BROADCASTS}
FLUSH_SECONDS = 0.5


class Recorder:
    def __init__(self, turn: Turn, fence: int) -> None:
        self._turn, self._fence = turn, fence
        self._rows: list[Event] = []
        self._flushed_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._flushed_at >= FLUSH_SECONDS

    def add(self, batch: list[events.Event]) -> None:
        self._rows += [self._row(event) for event in batch if not event.ephemeral or event.type in KEPT_EPHEMERAL]

    def flush(self) -> None:
        """Call inside a fenced transaction."""
        Event.objects.bulk_create(self._rows, ignore_conflicts=True)
        self._rows, self._flushed_at = [], time.monotonic()

    def put_off(self) -> None:
        self._flushed_at = time.monotonic()

    def _row(self, event: events.Event) -> Event:
        where = {"session_id": self._turn.session_id, "turn": self._turn, "fence": self._fence}
        return Event.of(event.id, event.type, storable(event.data), **where)
