"""The database connection of a thread that works in rounds, and must outlive any error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connection

from sessions_app.redaction import safe_traceback

logger = logging.getLogger("layover")


@contextmanager
def own_connection(what: str, *, keep: bool = True) -> Iterator[None]:
    """One round. The connection is kept for the next, whatever `CONN_MAX_AGE` says, and replaced once it is broken."""
    # guard: renewals and sweeps stay connected
    keep = keep and connection.vendor != "sqlite"  # which has no limit, and whose connections must not cross a fork
    with suppress(Error):  # the round then meets the error itself, and the next one tries again
        if connection.connection and not connection.is_usable():
            connection.close()
        if keep:
            connection.ensure_connection()
    try:
        yield
    except Error as error:
        logger.warning("%s: the database cannot be used: %s", what, error)
    except Exception as error:
        logger.error("%s failed:\n%s", what, safe_traceback(error))
    finally:
        if not keep:
            connection.close()
