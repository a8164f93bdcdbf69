"""Running users' code (handlers, validators and approval rules), so that nothing it does reaches other work."""

import contextvars
import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from functools import partial
from typing import Any

from django.db import transaction
from django.dispatch import Signal
from django.urls import set_urlconf
from django.utils import timezone, translation

from sessions_app.conf import options
from sessions_app.engine.db import TransactionLeftOpen, own_connections, release_connection
from sessions_app.engine.jobs import side_thread
from sessions_app.engine.jobs.side_thread import Cancelled, TimeUp, run_limited
from sessions_app.engine.wake import in_user_code
from sessions_app.text.formatting import duration

from .event_loop import finish_on_shared_loop

MOST_CAUSES = 5

# Whose work this thread does. Each agent's handlers, and its rules, can always get a database connection.
current_agent: contextvars.ContextVar[str] = contextvars.ContextVar("layover_agent", default="")


class UserCodeFailed(Exception):
    """Raised in place of an error of users' code. The message names that `error`, and the errors behind it."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(_in_words(error))
        self.error = error


def run_user_code(
    function: Callable[[], Any], then: Callable[[Any], Any] = lambda value: value, *, is_rule: bool = False
) -> Any:
    """Call `function`, await or exhaust what it returns, and give that to `then`. Raises `UserCodeFailed`.

    `then` runs where the function left off, such as in the language that it activated. Call this under `run_limited`.
    """
    try:
        return contextvars.copy_context().run(_run_clean, function, then, (current_agent.get(), is_rule))
    except BaseException as error:
        if _is_interruption(error):
            raise
        raise UserCodeFailed(error) from None


def run_rule(function: Callable[[], Any], then: Callable[[Any], Any] = lambda value: value) -> Any:
    """Run users' code that a turn cannot go on without, for at most `RULE_SECONDS`. Raises `UserCodeFailed`."""
    seconds, work = options().RULE_SECONDS, partial(run_user_code, function, then, is_rule=True)
    release_connection()
    try:
        return run_limited(work, seconds, only_runs_users_code=True)  # guard: a rule has a time limit
    except TimeUp as left:
        left.thread.close_idle_connections()
    raise UserCodeFailed(TimeoutError(f"It gave no answer in {duration(seconds)} (RULE_SECONDS)."))


def send_on_commit(signal: Signal, sender: type, **arguments: object) -> None:
    """Send one of Layover's signals after the commit. Its receivers are users' code, so they get own connections."""

    def send() -> None:
        with suppress(TransactionLeftOpen), own_connections(signal, lambda: True):
            signal.send_robust(sender, **arguments)

    if signal.has_listeners(sender):
        transaction.on_commit(send)


def _run_clean(function: Callable[[], Any], then: Callable[[Any], Any], group: Hashable) -> Any:
    def finish(value: Any) -> Any:
        return then(list(value) if inspect.isgenerator(value) else value)

    _return_to_defaults()
    in_user_code.set(True)
    with _connected(group):
        value = function()
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            return finish_on_shared_loop(value, finish, _connected(group))
        return finish(value)


@contextmanager
def _connected(group: Hashable) -> Iterator[None]:
    thread = side_thread.current.get()
    with own_connections(group) as opened:
        thread.users_connections += opened
        try:
            yield
        finally:  # another thread may get them next
            thread.users_connections = [each for each in thread.users_connections if each not in opened]


def _return_to_defaults() -> None:
    """Reset the language, the time zone and the URLconf, which another of the host's tasks may have left active.

    Each is set before it is cleared. asgiref only hides what another thread set, until the next `sync_to_async`.
    """
    translation.deactivate_all()
    translation.deactivate()
    timezone.activate(UTC)
    timezone.deactivate()
    set_urlconf(__name__)
    set_urlconf(None)


def _is_interruption(error: BaseException) -> bool:
    """Whether an error is a cancel or a failed test, which pass through users' code and do not come from it."""
    return isinstance(error, Cancelled) or any(each.__module__ == "_pytest.outcomes" for each in type(error).__mro__)


def _in_words(error: BaseException, depth: int = 1) -> str:
    """Describe an error in one text. A group stands for its members, and `raise ... from` adds its cause."""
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
