"""The few statements that are written in SQL, because they are on a hot path. The rest is the ORM."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby
from typing import Any, TypeVar
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Model

from sessions_app.conf import options
from sessions_app.models import CLOCKS, Call, Entry, SharedValue

from .transactions import LOCK_LIMIT, LOCK_SECONDS, SHORT_LOCK_SECONDS, can_set_limits, limited_transaction, lock_limit

M = TypeVar("M", bound=Model)
Statement = tuple[str, list[Any]]

ROWS_AT_ONCE = 500  # a statement can have only so many parameters

# An attempt is counted at its start, in case it kills its worker.
# guard: each lease has a higher fence
LEASED = "fence = fence + 1, attempts = attempts + 1, lease_until = {later}, due_at = NULL, woken_at = NULL"

# The condition of `WorkQuerySet.ready`.
# guard: only a ready row is leased
READY = "(due_at <= {now} AND lease_until IS NULL OR lease_until < {now})"

# A row that is taken over from a dead worker has attempts and no error.
TAKE_LEASE = f"""
    UPDATE {{table}} SET {LEASED},
        last_error = CASE WHEN lease_until IS NULL THEN last_error ELSE '' END,
        last_error_code = CASE WHEN lease_until IS NULL THEN last_error_code ELSE '' END
    WHERE {{key}} = %s AND {READY}
"""

# guard: only a due call starts
# guard: no call starts past its deadline
START_CALL = f"""
    UPDATE sessions_app_call
    SET {LEASED}, state = 'running', started_at = COALESCE(started_at, {{now}}), last_error = ''
    WHERE id = %s AND state = 'pending' AND due_at <= {{now}} AND deadline > {{now}}
"""

# A back-off that is under way is not cut short.
# guard: a back-off stands
MARK_DUE = "UPDATE sessions_app_session SET due_at = COALESCE(due_at, {now}) WHERE id = %s"

LOCK_SESSION = "UPDATE sessions_app_session SET fence = fence WHERE id = %s"  # SQLite has no FOR UPDATE

MARK_SETTLED = "UPDATE sessions_app_call SET state = 'settled', due_at = NULL, lease_until = NULL WHERE id = %s"

# Each gives the fields of a `DueWork` from `since` on, with a name and a kind in place of its requirement.
FIND_SESSION = f"""
    SELECT COALESCE(due_at, lease_until), {{now}}, agent, '', '', unfit_version FROM sessions_app_session
    WHERE id = %s AND {READY}
"""
FIND_CALL = """
    SELECT c.due_at, {now}, s.agent, c.name, c.kind, c.unfit_version
    FROM sessions_app_call c JOIN sessions_app_session s ON s.id = c.session_id
    WHERE c.id = %s AND c.due_at <= {now} AND c.lease_until IS NULL
"""

OPEN_TURN = """
    SELECT t.*, EXISTS (SELECT 1 FROM sessions_app_caller WHERE session_id = t.session_id) AS has_caller,
        EXISTS (SELECT 1 FROM sessions_app_storedattachment WHERE turn_id = t.id) AS has_files
    FROM sessions_app_turn t WHERE session_id = %s AND ended_at IS NULL ORDER BY number LIMIT 1
"""

TURN_STATE = "SELECT state FROM sessions_app_turn WHERE id = %s"

NEXT_CALL_NUMBER = "SELECT COUNT(*) + 1 FROM sessions_app_call WHERE turn_id = %s"

OPEN_CALLS = "SELECT * FROM sessions_app_call WHERE turn_id = %s AND state <> 'settled' ORDER BY number"

CALL_BY_TOKEN = """
    SELECT id, session_id, turn_id, parent_id, kind, origin, tool_has_is_result,
        (SELECT key_fingerprints FROM sessions_app_session s WHERE s.id = session_id) AS key_fingerprints,
        EXISTS (SELECT 1 FROM sessions_app_queuedresult WHERE call_id = sessions_app_call.id) AS has_queued_results
    FROM sessions_app_call WHERE token = %s
"""


def on_row(sql: str, key: UUID | str) -> Statement:
    """Fill in a statement that takes one id."""
    return sql.format(**CLOCKS[connection.vendor]), [Call._meta.pk.get_db_prep_value(key, transaction.get_connection())]


def first_row(sql: str, key: UUID | str) -> tuple[Any, ...]:
    """Run a query that takes one id, and return its first row as the driver gives it. Empty if there is none."""
    with connection.cursor() as cursor:
        cursor.execute(*on_row(sql, key))
        return cursor.fetchone() or ()


def lease_row(model: type[M], key: object, sql: str = TAKE_LEASE) -> M | None:
    """Lease a row with one statement, and return the updated row. None if it is not ready."""
    meta, seconds = model._meta, options().LEASE_SECONDS
    sql = sql.format(table=meta.db_table, key=meta.pk.column, **CLOCKS[connection.vendor])
    length = seconds if connection.vendor == "sqlite" else timedelta(seconds=seconds)
    values = [length, meta.pk.get_db_prep_value(key, transaction.get_connection())]
    # guard: taking a lease has a time limit
    if can_set_limits():
        sql, values = f"{sql} AND (SELECT {LOCK_LIMIT}) IS NOT NULL", [*values, lock_limit(SHORT_LOCK_SECONDS)]
    return next(iter(model._default_manager.raw(f"{sql} RETURNING *", values)), None)


def insertions(*rows: Model) -> Iterator[Statement]:
    """Yield the statements that insert these rows in their order. The database picks their ids, which nobody needs."""
    database = transaction.get_connection()
    for (model, _), group in groupby(enumerate(rows), key=lambda each: (type(each[1]), each[0] // ROWS_AT_ONCE)):
        fields = [each for each in model._meta.concrete_fields if not each.primary_key]
        alike = [row for _, row in group]
        columns = ", ".join(database.ops.quote_name(str(field.column)) for field in fields)
        blanks = ", ".join([f"({', '.join(['%s'] * len(fields))})"] * len(alike))
        values = [field.get_db_prep_save(getattr(row, field.attname), database) for row in alike for field in fields]
        once = " ON CONFLICT DO NOTHING" if model in (Entry, SharedValue) else ""  # each has a unique key
        yield f"INSERT INTO {model._meta.db_table} ({columns}) VALUES {blanks}{once}", values


def execute(*statements: Statement) -> None:
    """Run statements in the caller's transaction. PostgreSQL takes them as one message."""
    if _takes_several():
        statements = (("; ".join(sql for sql, _ in statements), [each for _, row in statements for each in row]),)
    with connection.cursor() as cursor:
        for sql, values in (each for each in statements if each[0]):
            cursor.execute(sql, values)


def together(*statements: Statement, lock_seconds: float = LOCK_SECONDS) -> None:
    """Run all of the statements or none. One message is a transaction to PostgreSQL, so this is one round trip."""
    if can_set_limits() and _takes_several():
        # guard: settling has a time limit
        statements = ((f"SELECT {LOCK_LIMIT}", [lock_limit(lock_seconds)]), *statements)
        return execute(*statements)
    with limited_transaction(lock_seconds):
        return execute(*statements)


def _takes_several() -> bool:
    return connection.vendor == "postgresql" and not connection.settings_dict["OPTIONS"].get("server_side_binding")
