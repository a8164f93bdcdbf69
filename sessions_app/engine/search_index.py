"""Storing the words and the metadata that sessions are found by, in the transaction that stores them."""

from typing import Any
from uuid import UUID

from sessions_app.models import MetadataValue, SearchEntry, Session
from sessions_app.words import lines_of_words, metadata_digest

from .db.statements import insert


def add_words(session_id: UUID, *values: Any, call_id: UUID | None = None) -> None:
    for line in lines_of_words(*values):
        insert(SearchEntry(session_id=session_id, call_id=call_id, words=line))


def add_session(session: Session, prompt: str) -> None:
    add_words(session.id, session.agent, session.metadata, prompt)
    values = [MetadataValue(session=session, digest=metadata_digest(*item)) for item in session.metadata.items()]
    MetadataValue.objects.bulk_create(values, ignore_conflicts=True)
