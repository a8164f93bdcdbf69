"""The session's lock. Whoever writes several of a session's rows takes it first, so there is no deadlock."""

from typing import TypeVar
from uuid import UUID

from django.db.models import F, Model, QuerySet

from sessions_app.models import Call, Session, Turn

from .fetch import fetch

Row = TypeVar("Row", Call, Turn)
M = TypeVar("M", bound=Model)


def lock_session(session_id: UUID) -> None:
    """Hold the session's row until the transaction ends. A write, since SQLite has no FOR UPDATE."""
    Session.objects.filter(pk=session_id).update(fence=F("fence"))


def locked(row: Row) -> Row:
    """A copy that is read under its session's lock."""
    lock_session(row.session_id)
    return fetch(type(row), row)


def skipping_locked(rows: QuerySet[M]) -> QuerySet[M]:
    """Reading these in a transaction locks them and the rows joined to them, and passes over those that are locked."""
    return rows.select_for_update(skip_locked=True, no_key=True)


def update_unlocked(rows: QuerySet[M], **fields: object) -> int:
    """Call in a transaction. It waits for no row, and leaves those that are locked as they are."""
    return rows.model._default_manager.filter(pk__in=skipping_locked(rows).values("pk")).update(**fields)
