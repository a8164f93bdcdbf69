"""Adding to a session's log, and to the index of words that search reads. The caller holds the session's lock."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4

from django.db import Error, IntegrityError

from sessions_app.models import NANO, Call, Entry, MetadataValue, SearchEntry, Session, StoredAttachment, Turn
from sessions_app.text.words import lines_of_words, metadata_digest

from .db.statements import execute, insertions
from .db.transactions import SWEEP_LOCK_SECONDS, limited_transaction

_unsaved_usage: deque[Entry] = deque(maxlen=10_000)


def append(*entries: Entry, words: Any = ()) -> None:
    """Store entries in one round trip, and index the first one's turn or call under these `words`."""
    found_by = _index(entries[0].session_id, words, entries[0].turn_id, entries[0].call_id) if words else []
    execute(*insertions(*entries, *found_by))


def add_words(session_id: UUID, *words: Any, turn_id: UUID | None = None) -> None:
    """Index a turn, or else a session as a whole, under words that are in no entry."""
    execute(*insertions(*_index(session_id, words, turn_id)))


def add_file_names(call: Call, files: Iterable[StoredAttachment]) -> None:
    """Index the names of a result's files as words of its turn, since some may see a call and not its files."""
    add_words(call.session_id, [file.name for file in files], turn_id=call.turn_id)


def add_session(session: Session) -> None:
    """Index a new session's agent and metadata."""
    add_words(session.id, session.agent, session.metadata)
    values = [MetadataValue(session=session, digest=metadata_digest(*item)) for item in session.metadata.items()]
    MetadataValue.objects.bulk_create(values, ignore_conflicts=True)


def usage_entry(turn: Turn, read: int, written: int, dollars: Decimal | None = None, **fields: Any) -> Entry:
    """Make the entry for what one model request cost."""
    cost = None if dollars is None else round(dollars / NANO)
    return Entry.of(turn, Entry.Kind.USAGE, key=uuid4(), input_tokens=read, output_tokens=written, cost=cost, **fields)


def store_usage(entries: Iterable[Entry] = ()) -> None:
    """Store usage without the session's lock. While the database is down, it waits in memory for the next sweep."""
    _unsaved_usage.extend(entries)
    with suppress(IndexError, Error):  # none is left, or the database is not ready for this one
        while True:
            _store_or_keep(_unsaved_usage.popleft())


def _store_or_keep(entry: Entry) -> None:
    try:
        with suppress(IntegrityError), limited_transaction(SWEEP_LOCK_SECONDS):  # its session may have been deleted
            append(entry)
    except Error:
        _unsaved_usage.append(entry)
        raise


def _index(session_id: UUID, words: Any, turn_id: UUID | None, call_id: UUID | None = None) -> list[SearchEntry]:
    return [
        SearchEntry(session_id=session_id, turn_id=None if call_id else turn_id, call_id=call_id, words=line)
        for line in lines_of_words(words)
    ]
