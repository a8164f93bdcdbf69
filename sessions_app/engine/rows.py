"""Finding and locking the rows that a verb acts on."""

from typing import TypeVar
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import F, Model

from sessions_app.models import Call, Session, Turn

from .errors import NotFound

M = TypeVar("M", bound=Model)
Row = TypeVar("Row", Call, Turn)
Id = UUID | str


def fetch(model: type[M], row: M | Id) -> M:
    """A fresh copy of a row that is given as itself or by its id."""
    key = row.pk if isinstance(row, Model) else row
    try:
        return model._default_manager.get(pk=key)
    except (ObjectDoesNotExist, ValidationError):
        raise NotFound(f"There is no {model._meta.verbose_name} with the id {key}.") from None


def lock_session(session_id: UUID) -> None:
    """Hold the session's row until the transaction ends. A write, since SQLite has no FOR UPDATE."""
    Session.objects.filter(pk=session_id).update(fence=F("fence"))


def locked(row: Row) -> Row:
    """A copy that is read under its session's lock."""
    lock_session(row.session_id)
    return fetch(type(row), row)
