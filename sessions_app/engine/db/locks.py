"""The session's lock. Whoever writes several of a session's rows takes it first, so there is no deadlock.

In a tree of sessions, a parent's lock comes before its child's.
"""

import zlib
from collections.abc import Collection
from typing import Any, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import BooleanField, Model, QuerySet
from django.db.models.expressions import RawSQL

from sessions_app.lock_waits import note_lock
from sessions_app.models import Call, Session, Turn

from .fetch import fetch
from .statements import LOCK_SESSION, execute, on_row
from .transactions import LOCK_LIMIT, LOCK_SECONDS, can_set_limits, limited_transaction, lock_limit

Row = TypeVar("Row", Call, Turn)
M = TypeVar("M", bound=Model)
R = TypeVar("R")
KEY_LOCKS = 0x4C61796F  # "Layo", to keep them apart from a host's advisory locks


def lock_session(session_id: UUID) -> None:
    """Lock the session's row until the transaction ends."""
    note_lock(session_id)
    execute(on_row(LOCK_SESSION, session_id))  # guard: the session's lock


def lock_parent(session: Session) -> None:
    """Lock a child session's parent.

    Call it before the child's own lock if the child's turn may end, since that settles a call of the parent.
    """
    if session.parent_id:
        lock_session(session.parent_id)  # guard: a parent's lock


def lock_key(key: str) -> None:
    """Hold an event's key until the transaction ends. Its holder waits for no session. SQLite has one writer anyway."""
    if connection.vendor == "postgresql":
        note_lock(key, must_wait=bool(key))
        execute(("SELECT pg_advisory_xact_lock(%s, %s)", [KEY_LOCKS, zlib.crc32(key.encode()) - 2**31]))


def locked(row: Row) -> Row:
    """Lock a row's session, and return a fresh copy of the row."""
    lock_session(row.session_id)  # guard: a row is read under the lock
    return fetch(type(row), row)


def skipping_locked(rows: QuerySet[M, R]) -> QuerySet[M, R]:
    """Add `FOR NO KEY UPDATE SKIP LOCKED` to a query.

    Reading it in a transaction locks its rows and those joined to them, and skips any that are already locked.
    """
    return rows.select_for_update(skip_locked=True, no_key=True)  # guard: a locked row is skipped


def update_rows(rows: QuerySet[Any], lock_seconds: float = LOCK_SECONDS, /, **fields: Any) -> int:
    """Update rows, waiting at most `lock_seconds` for their locks.

    Any that cannot move to a new `state` are skipped.
    """
    if "state" in fields:
        rows = rows.filter(rows.model.can_move_to(fields["state"]))  # guard: an update follows the table
    if can_set_limits():  # the condition is always true, and is worked out before any row is locked
        rows = rows.filter(RawSQL(f"(SELECT {LOCK_LIMIT}) IS NOT NULL", [lock_limit(lock_seconds)], BooleanField()))
    return rows.update(**fields)


def update_unlocked(rows: QuerySet[M], **fields: object) -> int:
    """Update the rows that are not locked, without waiting for the others. Call inside a transaction."""
    # guard: an update skips a locked row
    return rows.model._default_manager.filter(pk__in=skipping_locked(rows).values("pk")).update(**fields)


def held_by_others(session_ids: Collection[UUID]) -> set[UUID]:
    """Return the ids of the given sessions that another transaction has locked just now."""
    if not session_ids or not connection.features.has_select_for_update:
        return set()
    sessions = Session.objects.filter(pk__in=session_ids).values_list("pk", flat=True)
    with limited_transaction():
        return set(sessions) - set(skipping_locked(sessions))  # guard: the console finds a lock
