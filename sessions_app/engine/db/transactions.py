"""Time limits on Layover's own transactions. PostgreSQL enforces them, so they hold for a frozen process too."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection, transaction

from sessions_app import lock_waits

LOCK_SECONDS = lock_waits.LOCK_SECONDS
SHORT_LOCK_SECONDS = 1.0  # for work that the sweeper will find again
SWEEP_LOCK_SECONDS = 0.01  # for a lock that a sweep cannot skip, such as a child session's or a key's
IDLE_SECONDS = 10.0  # between two statements, after which the server rolls back and hangs up
# As expressions, so that they can be part of another statement. They last until the transaction ends.
LOCK_LIMIT = "set_config('lock_timeout', %s, true)"
IDLE_LIMIT = "set_config('idle_in_transaction_session_timeout', %s, true)"
LOCK_NOT_AVAILABLE = "55P03"


@contextmanager
def limited_transaction(lock_seconds: float = LOCK_SECONDS) -> Iterator[None]:
    """Open a transaction with time limits on lock waits and idling.

    Use it in place of `transaction.atomic`. Inside a host's transaction, the host's limits stand.
    """
    sets_limits, attempt = can_set_limits(), lock_waits.current.get()
    try:
        with transaction.atomic():
            if sets_limits:  # guard: a transaction has time limits
                with connection.cursor() as cursor:
                    cursor.execute(f"SELECT {LOCK_LIMIT}, {IDLE_LIMIT}", [lock_limit(lock_seconds), f"{IDLE_SECONDS}s"])
            if sets_limits and attempt:  # nobody repeats a signal's receiver, so its verbs wait as long as usual
                transaction.on_commit(lambda: lock_waits.current.set(None))
            yield
    finally:
        if attempt:
            lock_waits.current.set(attempt)


def lock_limit(lock_seconds: float) -> str:
    """Return the parameter for `LOCK_LIMIT`, shortened to what the current request has left."""
    return f"{lock_waits.limited(lock_seconds)}s"


@contextmanager
def passing_over_locks() -> Iterator[None]:
    """Suppress a lock timeout. Put it around a transaction that a later sweep will try again."""
    try:
        yield
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise


def can_set_limits() -> bool:
    """Whether the database is PostgreSQL, and the next statement begins a transaction."""
    return connection.vendor == "postgresql" and connection.get_autocommit()  # guard: a host's transaction has none


def is_lock_timeout(error: BaseException) -> bool:
    return getattr(getattr(error.__cause__, "diag", None), "sqlstate", None) == LOCK_NOT_AVAILABLE
