"""Storing the words and the metadata that sessions are found by, in the transaction that stores them."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from sessions_app.models import Call, MetadataValue, SearchEntry, Session, StoredAttachment
from sessions_app.words import lines_of_words, metadata_digest

from .db.statements import execute, insertion


def add_words(session_id: UUID, *values: Any, turn_id: UUID | None = None, call_id: UUID | None = None) -> None:
    """Store the words of a turn, of a call or, with neither, of the session as a whole."""
    place = {"session_id": session_id, "turn_id": turn_id, "call_id": call_id}
    execute(*(insertion(SearchEntry(**place, words=line)) for line in lines_of_words(*values)))


def add_file_names(call: Call, files: Iterable[StoredAttachment]) -> None:
    """Store the names of a result's files as words of its turn, since some may see a call and not its files."""
    add_words(call.session_id, [file.name for file in files], turn_id=call.turn_id)


def add_session(session: Session, *prompt: Any, turn_id: UUID | None = None) -> None:
    """Store a new session's own words and metadata, and the words of its first turn's prompt."""
    entries = [SearchEntry(session=session, words=line) for line in lines_of_words(session.agent, session.metadata)]
    entries += [SearchEntry(session=session, turn_id=turn_id, words=line) for line in lines_of_words(*prompt)]
    SearchEntry.objects.bulk_create(entries)
    values = [MetadataValue(session=session, digest=metadata_digest(*item)) for item in session.metadata.items()]
    MetadataValue.objects.bulk_create(values, ignore_conflicts=True)
