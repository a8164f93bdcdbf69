"""The errors that verbs raise, and the form in which a turn's error is stored."""

from sessions_app.models.fields import printable
from sessions_app.redaction import error_without_secrets

ERROR_CHARACTERS = 4000
SCHEMA_NOT_FULFILLED = "OUTPUT_SCHEMA_NOT_FULFILLED"  # starts the error of a turn whose answers missed its schema


class LayoverError(Exception):
    """A verb refused, and changed nothing. The message is fit to show to a person."""


class InvalidInput(LayoverError, ValueError):
    """The arguments are wrong, whatever the state."""


class NotFound(LayoverError, LookupError):
    """No row has that id."""


class Conflict(LayoverError):
    """The row's present state does not allow it."""


class TurnFailure(Exception):
    """Inside a worker: the turn cannot go on, and another try would not help."""


def error_text(error: object) -> str:
    return printable(error_without_secrets(str(error))[:ERROR_CHARACTERS])
