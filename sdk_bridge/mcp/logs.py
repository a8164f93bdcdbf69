"""Redacting a server's credentials from the logs of the `mcp` package and its HTTP client."""

import logging
from contextvars import ContextVar

from sdk_bridge.redaction import redact_error

PACKAGES = ("mcp", "client", "httpx2", "httpcore2")  # the package names one of its loggers "client"
SECRETS: ContextVar[list[str]] = ContextVar("layover_mcp_secrets")  # set in the tasks of a connection


def filter_their_loggers() -> None:
    """Add the redacting filter to every existing logger of these packages.

    Call this after they are imported, since a logger's filter does not apply to its child loggers.
    """
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in PACKAGES:
            logging.getLogger(name).addFilter(_without_secrets)


def _without_secrets(record: logging.LogRecord) -> bool:
    """Redact a log record, and replace its exception with the name of the exception's type.

    An exception's text quotes what the server wrote, and may hold a truncated key.
    """
    if (secrets := SECRETS.get(None)) is not None:
        message = redact_error(secrets, record.getMessage())
        error = f" ({record.exc_info[0].__name__})" if record.exc_info and record.exc_info[0] else ""
        record.msg, record.args, record.exc_info = message + error, (), None
    return True
