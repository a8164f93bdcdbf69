"""Running users' code (handlers, validators and approval rules), so that nothing it does reaches other work."""

import contextvars
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.urls import set_urlconf
from django.utils import timezone, translation

from sessions_app.conf import options
from sessions_app.engine.db.borrowing import end_pin, in_rule, in_user_code
from sessions_app.formatting import duration

from .event_loop import Cancelled, finish_on_shared_loop
from .side_thread import SideThread

MOST_CAUSES = 5


class UserCodeFailed(Exception):
    """The message names `error`, and the errors behind it."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(_in_words(error))
        self.error = error


class TransactionLeftOpen(Exception):
    pass


def run_user_code(function: Callable[[], Any], then: Callable[[Any], Any] = lambda value: value) -> Any:
    """Call `function`, await or exhaust what it returns, and give that to `then`. Raises `UserCodeFailed`.

    `then` runs where the function left off, such as in the language that it activated. Call this in a `SideThread`.
    """
    try:
        return contextvars.copy_context().run(_run_clean, function, then)
    except BaseException as error:
        if _is_interruption(error):
            raise
        raise UserCodeFailed(error) from None
    finally:
        end_pin()


def run_rule(function: Callable[[], Any], then: Callable[[Any], Any] = lambda value: value) -> Any:
    """The same, from any thread and under a time limit, for code that a turn cannot go on without."""
    thread = SideThread(partial(_run_as_rule, function, then))
    if not thread.wait(options().RULE_SECONDS):  # guard: a rule has a time limit
        thread.abandon()
        raise UserCodeFailed(TimeoutError(f"It gave no answer in {duration(options().RULE_SECONDS)} (RULE_SECONDS)."))
    return thread.result()


def _run_as_rule(function: Callable[[], Any], then: Callable[[Any], Any]) -> Any:
    in_rule.set(True)
    return run_user_code(function, then)


def _run_clean(function: Callable[[], Any], then: Callable[[Any], Any]) -> Any:
    def finish(value: Any) -> Any:
        return then(list(value) if inspect.isgenerator(value) else value)

    _return_to_defaults()
    in_user_code.set(True)
    with _no_transaction_left_open():
        value = function()
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            return finish_on_shared_loop(value, finish)
        return finish(value)


def _return_to_defaults() -> None:
    """Another of the host's tasks may have left a language, a time zone or URLs active.

    Each is set before it is cleared. asgiref only hides what another thread set, until the next `sync_to_async`.
    """
    translation.deactivate_all()
    translation.deactivate()
    timezone.activate(UTC)
    timezone.deactivate()
    set_urlconf(__name__)
    set_urlconf(None)


@contextmanager
def _no_transaction_left_open() -> Iterator[None]:
    """The call's result would be stored in such a transaction, and never committed."""
    before = _in_transaction()
    try:
        yield
    finally:
        for alias in (left_open := _in_transaction() - before):
            _roll_back(connections[alias])
    if left_open:
        raise TransactionLeftOpen("It left a database transaction open, which has been rolled back.")


def _roll_back(connection: BaseDatabaseWrapper) -> None:
    """Connecting afresh forgets the open `atomic` blocks."""
    connection.close()
    connection.connect()


def _in_transaction() -> set[str]:
    connected = [each for each in connections.all(initialized_only=True) if each.connection]
    return {each.alias for each in connected if each.in_atomic_block or not each.autocommit}


def _is_interruption(error: BaseException) -> bool:
    """A cancel, or a failed test: these come through the code, and not from it."""
    return isinstance(error, Cancelled) or any(each.__module__ == "_pytest.outcomes" for each in type(error).__mro__)


def _in_words(error: BaseException, depth: int = 1) -> str:
    """A group stands for its members, and `raise ... from` adds its cause."""
    if isinstance(error, BaseExceptionGroup):
        members = "; ".join(_in_words(each, depth) for each in error.exceptions[:MOST_CAUSES])
        more = len(error.exceptions) - MOST_CAUSES
        return f"{members}; and {more} more" if more > 0 else members
    try:
        words = f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        words = type(error).__name__
    cause = _in_words(error.__cause__, depth + 1) if error.__cause__ and depth < MOST_CAUSES else words
    return words if cause == words else f"{words} (caused by {cause})"
