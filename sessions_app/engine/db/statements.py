"""Statements that save round trips to the database, which are most of the cost of a callback or a step."""

from typing import Any, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import Model, QuerySet

from sessions_app.models.compiled import Compiled, Rows, Statement, rows_returned_by

from .transactions import LOCK_LIMIT, LOCK_SECONDS, can_set_limits, limited_transaction, lock_limit

M = TypeVar("M", bound=Model)


def together(*statements: Statement, lock_seconds: float = LOCK_SECONDS) -> None:
    """Run all of them or none. PostgreSQL takes them as one message, which it treats as a transaction."""
    if can_set_limits() and not getattr(connection.features, "uses_server_side_binding", False):
        # guard: settling has a time limit
        statements = ((f"SELECT {LOCK_LIMIT}", [lock_limit(lock_seconds)]), *statements)
        with connection.cursor() as cursor:
            cursor.execute("; ".join(sql for sql, _ in statements), [each for _, row in statements for each in row])
    else:
        with limited_transaction(lock_seconds), connection.cursor() as cursor:
            for sql, values in statements:
                cursor.execute(sql, values)


def insertion(row: Model) -> Statement:
    """For a new row whose id the database picks, and nobody needs."""
    quote, fields = connection.ops.quote_name, [each for each in row._meta.concrete_fields if not each.primary_key]
    columns, blanks = ", ".join(quote(str(field.column)) for field in fields), ", ".join(["%s"] * len(fields))
    database = transaction.get_connection()
    values = [field.get_db_prep_save(getattr(row, field.attname), database) for field in fields]
    return f"INSERT INTO {quote(row._meta.db_table)} ({columns}) VALUES ({blanks})", values


def insert(row: Model) -> None:
    with connection.cursor() as cursor:
        cursor.execute(*insertion(row))


class Change:
    """The same update for one row or another."""

    def __init__(self, model: type[Model], **fields: Any) -> None:
        self._row, self._fields = Compiled(lambda key: model._default_manager.filter(pk=key)), fields

    def to(self, key: object) -> Statement:
        return self._row(key).update_statement(self._fields)[1]


def updated(rows: QuerySet[M] | Rows[M], lock_seconds: float = LOCK_SECONDS, /, **fields: Any) -> list[M]:
    """Update the rows, and return them as they then are."""
    try:
        model, (sql, values) = (rows if isinstance(rows, Rows) else Rows(rows.all)).update_statement(fields)
    except EmptyResultSet:
        return []
    # guard: taking a lease has a time limit
    if can_set_limits():  # the condition is always true, and is worked out before any row is locked
        sql, values = f"{sql} AND (SELECT {LOCK_LIMIT}) IS NOT NULL", [*values, lock_limit(lock_seconds)]
    return rows_returned_by(model, (sql, values))
