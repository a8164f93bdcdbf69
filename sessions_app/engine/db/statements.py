"""Statements that save round trips to the database, which are most of the cost of a callback or a step."""

from typing import Any, TypeVar, cast

from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import Model, QuerySet
from django.db.models.sql import UpdateQuery

from sessions_app.models.states import Stateful

from .transactions import LOCK_LIMIT, LOCK_SECONDS, can_set_limits, limited_transaction

M = TypeVar("M", bound=Model)
Statement = tuple[str, list[Any]]


def together(*statements: Statement, lock_seconds: float = LOCK_SECONDS) -> None:
    """Run all of them or none. PostgreSQL takes them as one message, which it treats as a transaction."""
    if can_set_limits() and not getattr(connection.features, "uses_server_side_binding", False):
        statements = ((f"SELECT {LOCK_LIMIT}", [f"{lock_seconds}s"]), *statements)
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


class Change:
    """The same update for one row or another, compiled once."""

    def __init__(self, model: type[Model], **fields: Any) -> None:
        self._model, self._fields = model, fields
        self._compiled: dict[str, Statement] = {}

    def to(self, key: object) -> Statement:
        if connection.vendor not in self._compiled:
            rows = _movable(self._model._default_manager.all(), self._fields)
            self._compiled[connection.vendor] = _update(rows.filter(pk=key), self._fields)  # the key is the last value
        sql, values = self._compiled[connection.vendor]
        return sql, [*values[:-1], self._model._meta.pk.get_db_prep_value(key, transaction.get_connection())]


def updated(rows: QuerySet[M], lock_seconds: float = LOCK_SECONDS, /, **fields: Any) -> list[M]:
    """Update the rows, and return them as they then are."""
    try:
        sql, values = _update(_movable(rows, fields), fields)
    except EmptyResultSet:
        return []
    if can_set_limits():  # the condition is always true, and is worked out before any row is locked
        sql, values = f"{sql} AND (SELECT {LOCK_LIMIT}) IS NOT NULL", [*values, f"{lock_seconds}s"]
    return list(rows.model._default_manager.raw(f"{sql} RETURNING *", values))


def _movable(rows: QuerySet[M], fields: dict[str, Any]) -> QuerySet[M]:
    """An update of the state passes over the rows whose table of transitions forbids it."""
    if issubclass(rows.model, Stateful) and "state" in fields:
        return rows.filter(rows.model.can_move_to(fields["state"]))
    return rows


def _update(rows: QuerySet[Any], fields: dict[str, Any]) -> Statement:
    query = cast(UpdateQuery, rows.query.chain(UpdateQuery))
    query.add_update_values(fields)
    sql, values = query.get_compiler(rows.db).as_sql()
    return sql, list(values)
