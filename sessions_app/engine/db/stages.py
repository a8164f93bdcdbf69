"""Running the stages of a background round, so that one that keeps failing does not starve those after it."""

from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection

from sessions_app.logs import logger
from sessions_app.redaction import safe_traceback


def run_all(*stages: Callable[[], object]) -> None:
    """Run every stage, unless the database is lost. Then raise the first error. Any further ones are logged."""
    first_error = None
    for stage in stages:
        try:
            stage()
        except Exception as error:
            if first_error:
                logger.error("A further stage of this round failed:\n%s", safe_traceback(error))
            first_error = first_error or error
            if has_lost_database(error):
                break
    if first_error:
        raise first_error


def has_lost_database(error: Exception) -> bool:
    """Whether every further query would fail too. After a deadlock or a statement's timeout, they would not."""
    is_of_database = isinstance(error, OperationalError | InterfaceError)
    return is_of_database and not (connection.connection and connection.is_usable())
