"""Finding the row that a verb is given."""

from typing import TypeVar
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Model

from sessions_app.engine.errors import NotFound

M = TypeVar("M", bound=Model)
Id = UUID | str


def fetch(model: type[M], row: M | Id) -> M:
    """Read a fresh copy of a row that is given as an instance or by its id. Raises `NotFound`."""
    key = row.pk if isinstance(row, Model) else row
    try:
        return model._default_manager.get(pk=key)
    except (ObjectDoesNotExist, ValidationError):
        raise not_found(model, key) from None


def not_found(model: type[Model], key: object) -> NotFound:
    return NotFound(f"There is no {model._meta.verbose_name} with the id {key}.")
