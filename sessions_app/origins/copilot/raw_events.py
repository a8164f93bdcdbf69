"""The runtime's raw events, which `/events` and the console list on demand. A rewind finds its prompt there.

A batch is a compressed JSON list. Each item has a `type` and a time `at`. `in_journal` is the event's id in the
checkpoint with the batch's fence. An event that is not there, or that had a secret, has its `data` here, but for large
values, whose digests are in `shared`.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce

from sdk_bridge import jsontext
from sessions_app.models import Checkpoint, EventBatch, Turn, printable
from sessions_app.redaction import storable

from . import shared_values

BATCH_EVENTS = 1000  # an event's id is its batch's times this, plus its place there


@dataclass(frozen=True)
class RawEvent:
    type: str
    data: Any
    created_at: datetime
    journal_id: str = ""  # the runtime's id for it, if its journal has it too. Its `data` may then be None.
    # These are set only on an event that was read from a batch.
    id: int = 0
    turn_id: UUID | None = None
    is_kept: bool = True
    batch_id: int = 0

    @property
    def key(self) -> str:
        return f"{self.batch_id}_{self.id}"


def rows_for(turn: Turn, fence: int, events: Iterable[RawEvent], *, is_kept: bool = True) -> list[Any]:
    """Return the rows to insert for these events."""
    items, rows = [], list[Any]()
    for event in events:
        items.append(item := {"type": printable(event.type), "at": event.created_at.isoformat()})
        item |= {"in_journal": event.journal_id} if event.journal_id else {}
        item |= {} if event.data is None else _split(turn, event.data, rows)
    place = {"session_id": turn.session_id, "turn_id": turn.pk, "fence": fence, "is_kept": is_kept}
    texts = (jsontext.dumps_as_ascii(items[at : at + BATCH_EVENTS]) for at in range(0, len(items), BATCH_EVENTS))
    return rows + [EventBatch(**place, packed=zlib.compress(text.encode(), 1)) for text in texts]


def events_after(batches: QuerySet[EventBatch], cursor: int, most: int | None = None) -> list[RawEvent]:
    """Read the first events of one session's batches whose ids are above the cursor."""
    last_id = Coalesce("last_id", F("pk") * BATCH_EVENTS + BATCH_EVENTS - 1)
    batches = batches.alias(last=last_id).filter(last__gt=cursor)[: most and most + 1]
    return list(islice((event for batch in batches for event in events_of(batch) if event.id > cursor), most))


def events_of(batch: EventBatch) -> Iterator[RawEvent]:
    items = jsontext.loads(zlib.decompress(batch.packed).decode())
    journal = _journal_of(batch) if any("data" not in item for item in items) else {}
    shared = shared_values.read(batch.session_id, (each for item in items for each in item.get("shared", {}).values()))
    for number, item in enumerate(items):
        data = item["data"] if "data" in item else storable(journal.get(item["in_journal"]) or {})
        data |= {key: jsontext.loads(shared[digest].decode()) for key, digest in item.get("shared", {}).items()}
        place = item.get("id", batch.pk * BATCH_EVENTS + number), batch.turn_id, batch.is_kept, batch.pk
        yield RawEvent(item["type"], data, datetime.fromisoformat(item["at"]), item.get("in_journal", ""), *place)


def _journal_of(batch: EventBatch) -> dict[str, Any]:
    packed = Checkpoint.objects.filter(session=batch.session_id, fence=batch.fence).values_list("piece", flat=True)
    lines = b"".join(shared_values.unpack_pieces(batch.session_id, packed)).decode().split("\n")
    return {event.get("id"): event.get("data") for event in map(jsontext.loads, filter(None, lines))}


def _split(turn: Turn, data: dict[str, Any], rows: list[Any]) -> dict[str, Any]:
    """Move an event's large values into `rows`, and return the rest with their digests."""
    parts = {key: value for key, value in data.items() if isinstance(value, str | list | dict)}
    texts = {key: jsontext.dumps(value).encode(errors="backslashreplace") for key, value in parts.items()}
    large = {key: text for key, text in texts.items() if len(text) > shared_values.SMALLEST_BYTES}
    shared = {key: shared_values.share(turn.session_id, text, rows) for key, text in large.items()}
    return {"data": data | dict.fromkeys(shared), "shared": shared}
