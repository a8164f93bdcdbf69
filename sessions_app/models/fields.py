"""Columns for text and JSON from outside, which may hold any character."""

from typing import TYPE_CHECKING, Any

from django.db import models

from sdk_bridge import jsontext

if TYPE_CHECKING:
    AnyField = models.TextField[Any, Any]
else:
    AnyField = models.TextField


class ExactJSONField(AnyField):
    """Any JSON value, kept as text: PostgreSQL's `jsonb` and `text` refuse NUL and lone surrogates."""

    def __init__(self, *args: Any, as_floats: bool = False, **kwargs: Any) -> None:
        """Make the field.

        With `as_floats`, numbers are read back as Python's own, however many digits they were given.
        """
        super().__init__(*args, **kwargs)
        self._loads = jsontext.loads_as_floats if as_floats else jsontext.loads

    def from_db_value(self, value: str | None, *args: object) -> Any:
        return None if value is None else self._loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None and self.null else jsontext.dumps(value)

    def clean(self, value: Any, model_instance: models.Model | None) -> Any:
        """Accept any value as it is. `to_python` would take a text for JSON."""
        return value

    def value_to_string(self, obj: models.Model) -> str:
        return jsontext.dumps(self.value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        """Read what `value_to_string` wrote into a fixture."""
        return jsontext.loads(value) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Replace the characters that an ordinary text column refuses. Use it where a faithful copy is not needed."""
    return jsontext.well_formed(text).replace("\0", "\ufffd")
