"""The session's lock. Whoever writes several of a session's rows takes it first, so there is no deadlock."""

from typing import TypeVar
from uuid import UUID

from django.db.models import F

from sessions_app.models import Call, Session, Turn

from .fetch import fetch

Row = TypeVar("Row", Call, Turn)


def lock_session(session_id: UUID) -> None:
    """Hold the session's row until the transaction ends. A write, since SQLite has no FOR UPDATE."""
    Session.objects.filter(pk=session_id).update(fence=F("fence"))


def locked(row: Row) -> Row:
    """A copy that is read under its session's lock."""
    lock_session(row.session_id)
    return fetch(type(row), row)
