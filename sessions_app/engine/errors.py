"""The errors that verbs raise, and the form in which a turn's error is stored."""

import traceback

from sdk_bridge.error_codes import CodedError, fingerprint, join_code
from sessions_app.models import printable
from sessions_app.redaction import error_without_secrets

ERROR_CHARACTERS = 4000
SCHEMA_NOT_FULFILLED = "OUTPUT_SCHEMA_NOT_FULFILLED"  # starts the error of a turn whose answers missed its schema
MISSED_SCHEMA, WORKER_DIED = "output_schema", "worker_died"  # error codes


class LayoverError(Exception):
    """A verb refused, and changed nothing. The message is fit to show to a person."""


class InvalidInput(LayoverError, ValueError):
    """A verb's arguments are wrong, whatever the state."""


class NotFound(LayoverError, LookupError):
    """No row has the id that a verb was given."""


class Conflict(LayoverError):
    """A row's present state does not allow the verb."""


class TurnFailure(CodedError):
    """Raised inside a worker when a turn cannot go on, and a retry would not help."""


def error_text(error: object) -> str:
    return printable(error_without_secrets(str(error))[:ERROR_CHARACTERS])


def code_of(error: BaseException) -> str:
    """Return the code of an error's cause, by which the console groups failures.

    For an error that has none, such as one of users' code, it is its type, the line that raised it, and
    the status of the HTTP response that it carries. Its message often has a customer's name, so that does not count.
    """
    if isinstance(error, BaseExceptionGroup):
        return code_of(error.exceptions[0])
    if isinstance(error, CodedError):
        return error_text(error.error_code)
    places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error_text(join_code(type(error).__name__, *places[-1:], status if isinstance(status, int) else ""))


def code_of_message(message: str) -> str:
    """Return a code for a failure that is only a sentence, and no exception."""
    return join_code("message", fingerprint(error_text(message)))
