"""A thread's default database, with a connection only for each statement or transaction.

Code in such a thread uses Django as ever. Whatever it waits for between two statements, it holds no connection.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.utils import load_backend

from .connection_pool import ConnectionPool, Open

TRUSTED_SECONDS = 1.0  # a connection that has been idle for longer is tested first
STATELESS_CALLERS = ("django.", "sessions_app.")  # their statements leave nothing behind in a connection

_pool: ContextVar[ConnectionPool | None] = ContextVar("layover_connection_pool", default=None)
in_user_code: ContextVar[bool] = ContextVar("layover_in_user_code", default=False)


@contextmanager
def borrowing(pool: ConnectionPool) -> Iterator[None]:
    """Afterwards the thread has its own connection again, for a host's tasks."""
    own, token = connections[DEFAULT_DB_ALIAS], _pool.set(pool)
    start_borrowing()
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS].close()
        connections[DEFAULT_DB_ALIAS] = own
        _pool.reset(token)


def start_borrowing() -> None:
    """In a thread that works for one that borrows. In any other, this does nothing."""
    if pool := _pool.get():
        settings = connections.settings[DEFAULT_DB_ALIAS]
        connections[DEFAULT_DB_ALIAS] = _borrower_class(settings["ENGINE"])(settings, pool)


def end_pin() -> None:
    """The code that had a connection to itself has ended. What it set there goes with the connection."""
    database = connections[DEFAULT_DB_ALIAS]
    if isinstance(database, Borrower) and not database.in_atomic_block:
        database.close()


class Borrower(BaseDatabaseWrapper):
    """Mixed into the backend's class.

    A connection is *pinned* once other code than Django's or Layover's asks for a cursor. That code may
    count on a setting, an advisory lock or a temporary table, so it keeps the connection.
    """

    def __init__(self, settings: dict[str, Any], lender: ConnectionPool) -> None:
        super().__init__(settings)
        self.get_connection_params()  # which is where SQLite's backend reads its options
        self.is_pinned = False
        self._lender, self._places = lender, lender.for_layover
        self._opened_at = 0.0
        self._uses: set[object] = set()  # open cursors, and methods that are under way

    def cursor(self) -> Any:
        cursor = super().cursor()
        self.is_pinned |= not sys._getframe(1).f_globals.get("__name__", "").startswith(STATELESS_CALLERS)
        return cursor

    def chunked_cursor(self) -> Any:
        cursor = super().chunked_cursor()
        self.is_pinned = True
        return cursor

    def get_autocommit(self) -> bool:
        return self.connection is None or self.autocommit

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        """A transaction begins and ends with this."""
        self.ensure_connection()
        self._uses.add("set_autocommit")
        before = self._uses.copy()
        try:
            super().set_autocommit(autocommit, *args, **kwargs)
        finally:
            if not autocommit:
                self._uses &= before  # SQLite's backend leaves the cursor of its BEGIN open
            self.end_use("set_autocommit")

    def run_and_clear_commit_hooks(self) -> None:
        self.run_commit_hooks_on_set_autocommit_on = False
        self.end_use("set_autocommit")
        super().run_and_clear_commit_hooks()

    def ensure_connection(self) -> None:
        if self.connection is not None or self.in_atomic_block:
            return super().ensure_connection()
        self._places = self._lender.for_user_code if in_user_code.get() else self._lender.for_layover
        try:
            while self.connection is None:
                self._places.take(self)
                self._borrow_or_connect()
        finally:
            if self.connection is None:
                self._places.leave(self)
        return None

    def connect(self) -> None:
        self._uses.add("connect")
        try:
            super().connect()
        finally:
            self._uses.clear()  # what receivers of `connection_created` do is the same for all
            self.is_pinned, self._opened_at = False, time.monotonic()

    def end_use(self, use: object) -> None:
        if use not in self._uses:
            return
        self._uses.remove(use)
        if self.connection is None or self._uses or self.is_pinned or self.in_atomic_block or not self.autocommit:
            return
        if self.errors_occurred and not self.is_usable():
            self._lender.close_idle()  # what broke this one has most likely broken them all
            self._drop()
        elif getattr(self, "pool", None):  # Django's own, which takes it back
            self._drop()
        else:
            used, self.connection = Open(self.connection, self._opened_at), None
            self._lender.give_back(used)
            self._places.leave(self)

    def _prepare_cursor(self, cursor: Any) -> Any:
        return Cursor(super()._prepare_cursor(cursor), self)  # type: ignore[misc]

    def _close(self) -> None:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            self.is_pinned = False
            self._uses.clear()
            self._places.leave(self)

    def _drop(self) -> None:
        """Unlike `close`, this keeps what is to run after the commit."""
        try:
            self._close()
        finally:
            self.connection = None

    def _borrow_or_connect(self) -> None:
        if idle := self._lender.take():
            self.connection, self._opened_at, self.autocommit = idle.connection, idle.opened_at, True
            self.closed_in_transaction = self.needs_rollback = self.errors_occurred = False
            if time.monotonic() - idle.used_at > TRUSTED_SECONDS and not self.is_usable():
                self._drop()
            return
        try:
            super().ensure_connection()
        except OperationalError as error:
            if self.connection:  # it broke while it was set up
                self._drop()
            if not self._lender.note_refusal(error):
                raise
        else:
            self._lender.note_connected()


class Cursor(CursorWrapper):
    """Around Django's own wrapper. The connection is in use until this is closed."""

    def __init__(self, cursor: CursorWrapper, db: Borrower) -> None:
        super().__init__(cursor, db)
        self.execute, self.executemany, self.callproc = cursor.execute, cursor.executemany, cursor.callproc  # type: ignore[method-assign]
        db._uses.add(self)

    def close(self) -> None:
        try:
            self.cursor.close()
        finally:
            cast(Borrower, self.db).end_use(self)


@cache
def _borrower_class(engine: str) -> type[Borrower]:
    backend = load_backend(engine).DatabaseWrapper
    return type(backend.__name__, (Borrower, backend), {})
