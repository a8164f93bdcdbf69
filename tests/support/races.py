"""Races on PostgreSQL that come out the same every time: one side is stopped at an exact point."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext

from django.db import connection, transaction

from sessions_app.engine import LayoverError
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.models.states import IllegalTransition

from .points import has_reached
from .waiting import eventually

PATIENCE_SECONDS = 20
REFUSALS = (LayoverError, LeaseLost, IllegalTransition)
BLOCKED = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pg_blocking_pids(pid) != '{}'"


def race(first, second, *, before=None):
    """Stop `first`, run `second` until it ends or waits for a lock, then let both finish.

    `before` is a function, or a guard's name. `first` stops before its first SQL statement in that function, or from
    that guard on. Without `before`, it stops just before it commits.
    Returns what each side returned. A side that was refused gives the type of its error.
    """
    stopped, go_on = threading.Event(), threading.Event()

    def stop():
        stopped.set()
        go_on.wait()

    def stop_if_there(execute, *statement):
        if before and not stopped.is_set() and has_reached(before):
            stop()
        return execute(*statement)

    def first_with_stop():
        with connection.execute_wrapper(stop_if_there), nullcontext() if before else transaction.atomic():
            result = first()
            if not before:
                stop()
        return result

    try:
        one = in_thread(first_with_stop)
        eventually(lambda: stopped.is_set() or one.done(), PATIENCE_SECONDS)
        assert stopped.is_set(), f"The first side ended, with {one.result()!r}, and never came to {before!r}."
        other = in_thread(second)
        eventually(lambda: other.done() or _someone_is_blocked(), PATIENCE_SECONDS)
    finally:
        go_on.set()
    return one.result(PATIENCE_SECONDS), other.result(PATIENCE_SECONDS)


def in_thread(work):
    """With a database connection of its own."""
    future = Future()

    def run():
        try:
            try:
                result = work()
            except REFUSALS as refusal:
                result = type(refusal)
            finally:
                connection.close()
            future.set_result(result)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def let_in(work, owner, lock_name):
    """From inside a thread lock: start `work`, and return once it has ended or waits for that lock."""
    lock, is_waiting = getattr(owner, lock_name), threading.Event()

    class Watched:
        def __enter__(self):
            if hasattr(lock, "locked") and lock.locked():
                is_waiting.set()
            return lock.__enter__()

        def __exit__(self, *exception):
            return lock.__exit__(*exception)

    setattr(owner, lock_name, Watched())
    other = in_thread(work)
    eventually(lambda: other.done() or is_waiting.is_set(), PATIENCE_SECONDS)
    return other


def _someone_is_blocked():
    with connection.cursor() as cursor:
        return cursor.execute(BLOCKED).fetchone()[0]
