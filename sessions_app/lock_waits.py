"""The limit on how long the current request may wait for a database lock.

A request that waits inside PostgreSQL holds a thread and a connection, and a web process has few of each. So an attempt
at a request gives up on a lock almost at once, and the request is run again later. `locked_requests.py` does that.
"""

import time
from contextvars import ContextVar
from dataclasses import dataclass

LOCK_SECONDS = 10.0  # the longest wait for a row that another transaction holds
BRIEF_SECONDS = 0.01
ORDINARY_SECONDS = 0.5  # a lock that is held for longer belongs to a long transaction
ATTEMPT = "layover.attempt"  # in a WSGI environment whose server repeats a blocked request by itself


@dataclass
class Attempt:
    """One run of a request's view."""

    is_last: bool = False
    waits_until: float = 0  # on the monotonic clock
    lock: object = None  # the session's id or the event's key that it last tried to lock
    must_wait: bool = False  # it brings an outcome that could be neither queued nor fetched again
    is_blocked: bool = False  # it gave up on a lock, and is to be repeated


current: ContextVar[Attempt | None] = ContextVar("layover_attempt", default=None)


def limited(lock_seconds: float) -> float:
    """Shorten a wait for a lock to what the current attempt has left."""
    if not (attempt := current.get()):
        return lock_seconds
    return min(lock_seconds, max(round(attempt.waits_until - time.monotonic(), 3), BRIEF_SECONDS))


def note_lock(lock: object, *, must_wait: bool = False) -> None:
    """Name the lock that the next statement takes, so that requests which wait for the same one share a queue."""
    if attempt := current.get():
        attempt.lock, attempt.must_wait = lock, attempt.must_wait or must_wait


def will_retry() -> bool:
    """Whether the request is run again if a lock's timeout is raised out of its view."""
    return bool((attempt := current.get()) and not attempt.is_last)


def stop_retrying() -> None:
    """Make this attempt the last, because it has committed something that a second run would misreport."""
    if (attempt := current.get()) and not attempt.is_last:
        attempt.is_last, attempt.waits_until = True, time.monotonic() + ORDINARY_SECONDS
