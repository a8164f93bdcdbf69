"""Which database connection a thread uses: a pooled one for Layover's own work, and a separate one for users' code.

Each is the host's own backend class. Only the way it gets the driver's connection differs, as with Django's own pool,
which takes one back only when a request or a task ends.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .connection_pool import ConnectionPool

IDLE_SECONDS = 60.0
IDLE_STATUS = 0  # of a connection with no transaction, in both PostgreSQL drivers
DRIVER_SETTINGS = ("isolation_level", "read_only", "readonly", "deferrable", "cursor_factory", "row_factory")


class WorkerPools:
    """A worker's two connection pools. Users' code has its own, since it keeps a connection for as long as it runs."""

    def __init__(self, is_stopping: Callable[[], bool]) -> None:
        self.is_stopping = is_stopping
        self.for_layover = ConnectionPool(slow_seconds=5)
        self.for_users = ConnectionPool(slow_seconds=0.1, reset_sql="DISCARD ALL")  # guard: users' settings are reset

    def tidy(self, idle_seconds: float = IDLE_SECONDS, keep: int = 1) -> None:
        """Close the connections that have long been idle. One is kept, since a full server gives no new one."""
        self.for_layover.close_idle(idle_seconds, keep)
        self.for_users.close_idle(idle_seconds, keep)


class TransactionLeftOpen(Exception):
    pass


_pools: ContextVar[WorkerPools | None] = ContextVar("layover_connection_pools", default=None)


@contextmanager
def pooled(pools: WorkerPools) -> Iterator[None]:
    """Take this thread's connection from a worker's pool. Afterwards it has its own again, for a host's tasks."""
    own, token = connections[DEFAULT_DB_ALIAS], _pools.set(pools)
    replace_connection(DEFAULT_DB_ALIAS)
    try:
        yield
    finally:
        release_connection()
        connections[DEFAULT_DB_ALIAS] = own
        _pools.reset(token)


def in_same_pool(work: Callable[[], object]) -> Callable[[], object]:
    """Return a function with which another thread runs `work` on the pool that this thread uses, if any."""
    return pooled(pools)(work) if (pools := _pools.get()) else work


def replace_connection(alias: str) -> None:
    """Give this thread a new connection object, and leave the old one to whichever thread still uses it."""
    del connections[alias]
    if (pools := _pools.get()) and alias == DEFAULT_DB_ALIAS:
        connections[alias] = database = _new_connection(alias)
        _connect_through(pools.for_layover, database, database, pools.is_stopping)


def release_connection() -> None:
    """Give a pooled connection back before waiting for anything slow. The next query takes another.

    This does nothing in a transaction, in users' code, or outside a worker's pool.
    """
    database = connections[DEFAULT_DB_ALIAS]
    if (pools := _pools.get()) and not database.in_atomic_block:  # guard: a transaction keeps its connection
        pools.for_layover.give_back(database)


def query_in_handler(work: Callable[..., object], *arguments: object) -> None:
    """Do Layover's own database work inside a handler of its own, and hold no connection for the rest of that."""
    try:
        work(*arguments)
    finally:
        if pools := _pools.get():
            pools.for_users.give_back(connections[DEFAULT_DB_ALIAS])


@contextmanager
def own_connections(
    group: Hashable, gives_up: Callable[[], bool] = lambda: False
) -> Iterator[list[BaseDatabaseWrapper]]:
    """Give users' code a connection of its own to each database, on which nothing that it sets outlasts the block.

    Inside a host's transaction it joins that instead, since it must see what that has written. `group` and `gives_up`
    are for `ConnectionPool.take`. Raises `TransactionLeftOpen`.
    """
    release_connection()
    with ExitStack() as stack:
        aliases = [each.alias for each in connections.all() if not each.in_atomic_block]
        yield [stack.enter_context(_own_connection(alias, group, gives_up)) for alias in aliases]


@contextmanager
def _own_connection(alias: str, group: Hashable, gives_up: Callable[[], bool]) -> Iterator[BaseDatabaseWrapper]:
    before, database, pools = connections[alias], _new_connection(alias), _pools.get()
    pool = pools.for_users if pools and alias == DEFAULT_DB_ALIAS and database.vendor == "postgresql" else None
    as_opened = _connect_through(pool, database, group, gives_up) if pool else []
    connections[alias] = database
    try:
        yield database
    finally:
        connections[alias] = before
        is_left_open = database.connection and (not database.autocommit or is_in_transaction(database))
        if is_left_open or as_opened != _driver_settings(database.connection):
            if is_left_open:
                database.connection.rollback()  # Django does not close a database that is in memory
            database.in_atomic_block = False
            database.close()
        if pool:
            pool.give_back(database)
    if is_left_open:
        raise TransactionLeftOpen("It left a database transaction open, which has been rolled back.")


def is_in_transaction(database: BaseDatabaseWrapper) -> bool:
    """Whether a transaction is open on the driver's connection, also one that a raw `BEGIN` opened."""
    if database.in_atomic_block or database.vendor != "postgresql":
        return database.in_atomic_block or getattr(database.connection, "in_transaction", False)
    return not database.connection.closed and database.connection.info.transaction_status != IDLE_STATUS


def _new_connection(alias: str) -> BaseDatabaseWrapper:
    """Make a connection object that bypasses Django's own pool, which hands on whatever was set on a connection."""
    database = connections.create_connection(alias)
    settings = database.settings_dict
    options = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
    database.settings_dict = settings | {"OPTIONS": options, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False}
    return database


def _connect_through(
    pool: ConnectionPool, database: BaseDatabaseWrapper, group: Hashable, gives_up: Callable[[], bool]
) -> list[object]:
    """Have `database` connect by way of the pool. The list gets the driver's settings, as they are at that moment."""
    connect, as_opened = database.get_new_connection, list[object]()

    def take(conn_params: Any) -> Any:
        connection = pool.take(database, partial(connect, conn_params), group, gives_up)
        as_opened[:] = _driver_settings(connection)
        return connection

    database.get_new_connection = take  # type: ignore[method-assign]
    return as_opened


def _driver_settings(connection: Any) -> list[object]:
    return [getattr(connection, name, None) for name in DRIVER_SETTINGS]
