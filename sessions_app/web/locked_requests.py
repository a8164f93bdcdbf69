"""Running a view again when it meets a locked row, so that waiting for one row cannot take every thread.

The standalone server waits between attempts on its event loop (`site/waiting_room.py`). On any other server a request
can wait only in its thread, so few may wait for long.
"""

import threading
import time
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from sessions_app import lock_waits
from sessions_app.engine.db import transactions
from sessions_app.lock_waits import ATTEMPT, ORDINARY_SECONDS, Attempt

View = Callable[..., HttpResponseBase]
Run = Callable[[], HttpResponseBase]

REMEMBERED_SECONDS = 5.0

_wsgi_slots = threading.Semaphore(1)
_asgi_slots = threading.Semaphore(8)  # there each request has a thread of its own, but also a connection
_long_locks: dict[object, float] = {}  # each with when it was last found held
_mutex = threading.Lock()


def retried_while_locked(view: View) -> View:
    """Decorate a view so that it is run again after a lock timeout.

    The view must be safe to repeat, and must let the timeout propagate while `will_retry()` is true.
    """

    @wraps(view)
    def retrying(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        run = partial(view, request, *args, **kwargs)
        if lock_waits.current.get():  # one view has called another
            return run()
        if attempt := request.META.get(ATTEMPT):
            return _unless_blocked(run, attempt) or HttpResponse(status=204)  # which the server does not send
        return _wait_in_thread(request, run)

    return retrying


def form_retried_while_locked(view: View) -> View:
    """Decorate a form's view as `retried_while_locked` does. Each attempt reads the uploaded files from their start."""

    @wraps(view)
    def rewinding(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        for name in request.FILES:
            for file in request.FILES.getlist(name):
                file.seek(0)
        return view(request, *args, **kwargs)

    return retried_while_locked(rewinding)


def _wait_in_thread(request: HttpRequest, run: Run) -> HttpResponseBase:
    """Run a view, and wait in this thread for any lock that it meets.

    Every request waits out an ordinary lock. Only one that gets a semaphore slot, or that `must_wait`, waits for a long
    transaction.
    """
    give_up_at = time.monotonic() + transactions.LOCK_SECONDS
    if response := _unless_blocked(run, first := Attempt(lock=request.path)):
        _forget(first.lock)
        return response
    # guard: a lock that is known to be long is not waited for
    if not _is_long(first.lock) and (
        response := _unless_blocked(run, Attempt(waits_until=time.monotonic() + ORDINARY_SECONDS))
    ):
        return response
    _note_long(first.lock)
    places = _asgi_slots if hasattr(request, "scope") else _wsgi_slots
    has_other_threads = hasattr(request, "scope") or request.META.get("wsgi.multithread")
    has_place = has_other_threads and places.acquire(blocking=False)  # guard: few threads wait for a long lock
    try:
        return _as_attempt(run, Attempt(is_last=True, waits_until=give_up_at if has_place or first.must_wait else 0))
    finally:
        if has_place:
            places.release()


def _as_attempt(run: Run, attempt: Attempt) -> HttpResponseBase:
    token = lock_waits.current.set(attempt)
    try:
        return run()
    finally:
        lock_waits.current.reset(token)


def _unless_blocked(run: Run, attempt: Attempt) -> HttpResponseBase | None:
    try:
        return _as_attempt(run, attempt)
    except OperationalError as error:
        if attempt.is_last or not transactions.is_lock_timeout(error):
            raise
    attempt.is_blocked = True
    return None


def _is_long(lock: object) -> bool:
    with _mutex:
        for old in [each for each, at in _long_locks.items() if time.monotonic() - at > REMEMBERED_SECONDS]:
            del _long_locks[old]
        return lock in _long_locks


def _forget(lock: object) -> None:
    with _mutex:
        _long_locks.pop(lock, None)


def _note_long(lock: object) -> None:
    with _mutex:
        _long_locks[lock] = time.monotonic()
