"""A thread's default database, with a connection only for each statement or transaction.

Code in such a thread uses Django as ever. Whatever it waits for between two statements, it holds no connection.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any, cast

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.utils import load_backend

from .connection_pool import ConnectionPool, OpenConnection

TRUSTED_SECONDS = 1.0  # a connection that has been idle for longer is tested first
STATELESS_CALLERS = ("django.", "sessions_app.")  # their statements leave nothing behind in a connection
RAW_QUERIES = "django.db.models.sql.query"  # which runs the SQL that is given to `raw`

_pool: ContextVar[ConnectionPool | None] = ContextVar("layover_connection_pool", default=None)
in_user_code: ContextVar[bool] = ContextVar("layover_in_user_code", default=False)
in_rule: ContextVar[bool] = ContextVar("layover_in_rule", default=False)  # it must not wait behind handlers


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

    A connection is *pinned* once other code than Django's or Layover's asks for a cursor, or runs SQL of its own.
    It may count on a setting, an advisory lock or a temporary table, so it keeps the connection.
    """

    def __init__(self, settings: dict[str, Any], lender: ConnectionPool) -> None:
        super().__init__(settings)
        self.get_connection_params()  # which is where SQLite's backend reads its options
        self.is_pinned = False
        self._lender, self._places = lender, lender.for_layover
        self._open = OpenConnection(None)  # the last that it had
        self._uses: set[object] = set()  # open cursors, and methods that are under way

    def cursor(self) -> Any:
        cursor = super().cursor()
        self._pin_for(sys._getframe(1))
        return cursor

    def chunked_cursor(self) -> Any:
        cursor = super().chunked_cursor()
        self.is_pinned = True
        return cursor

    def disable_constraint_checking(self) -> bool:
        self.is_pinned = True
        return super().disable_constraint_checking()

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
        if self.connection is None and not self.in_atomic_block:
            self._borrow()
        super().ensure_connection()
        self._pin_for(sys._getframe(1))

    def connect(self) -> None:
        """As Django's does, this forgets any transaction."""
        self.close()
        self.connection, self.in_atomic_block, self.savepoint_ids, self.atomic_blocks = None, False, [], []
        self.ensure_connection()

    def end_use(self, use: object) -> None:
        if use not in self._uses:
            return
        self._uses.remove(use)
        # guard: code with a cursor keeps its connection
        # guard: a transaction keeps its connection
        if self.connection is None or self._uses or self.is_pinned or self.in_atomic_block or not self.autocommit:
            return
        if self.errors_occurred and not self.is_usable():
            self._lender.close_idle()  # what broke this one has most likely broken them all
            self._drop()
        elif getattr(self, "pool", None):  # Django's own, which takes it back
            self._drop()
        else:
            self.connection = None
            self._lender.give_back(self._open)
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

    def _pin_for(self, caller: FrameType) -> None:
        module = caller.f_globals.get("__name__", "")
        self.is_pinned |= module == RAW_QUERIES or not module.startswith(STATELESS_CALLERS)

    def _borrow(self) -> None:
        self._places = (
            self._lender.for_user_code if in_user_code.get() and not in_rule.get() else self._lender.for_layover
        )
        try:
            while self.connection is None:
                self._places.take(self)
                if found := self._lender.take() or self._open_one():
                    self._adopt(found)
        finally:
            if self.connection is None:
                self._places.leave(self)

    def _adopt(self, found: OpenConnection) -> None:
        self.execute_wrappers[: len(self._open.wrappers)] = found.wrappers
        self._open, self.connection, self.autocommit = found, found.connection, True
        self.closed_in_transaction = self.needs_rollback = self.errors_occurred = False
        if time.monotonic() - found.used_at > TRUSTED_SECONDS and not self.is_usable():
            self._drop()

    def _open_one(self) -> OpenConnection | None:
        """Through the backend's own class, so that receivers of `connection_created` see what they always do."""
        ours, plain = connections[self.alias], connections.create_connection(self.alias)
        connections[self.alias] = plain
        try:
            plain.ensure_connection()
        except OperationalError as error:
            plain.close()
            if self._lender.note_refusal(error):
                return None
            raise
        finally:
            connections[self.alias] = ours
        self._lender.note_connected()
        opened, plain.connection = OpenConnection(plain.connection, plain.execute_wrappers), None
        return opened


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
