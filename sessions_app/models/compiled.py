"""Queries that every turn makes, turned into SQL only once. Doing that costs the ORM more than running them does."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Generic, Self, TypeVar, cast

from django.db import transaction
from django.db.models import Expression, Model, QuerySet
from django.db.models.sql import UpdateQuery

R = TypeVar("R")
Statement = tuple[str, list[Any]]


class Blank(Expression):
    """It stands for a value that is given each time: an argument by its position, or a new value by its name."""

    def __init__(self, key: int | str) -> None:
        self.key, self.column = key, cast(Any, None)

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", [self]

    def filled(self, values: Any, database: Any) -> Any:
        value = values[self.key]
        prepare = self.column.get_db_prep_value if isinstance(self.key, int) else self.column.get_db_prep_save
        return prepare(value.pk if isinstance(value, Model) else value, database)


@dataclass(frozen=True)
class Compiled(Generic[R]):
    """Around a function that gives a queryset. It may use its arguments only as the values of its own filters.

    `Compiled(lambda key: Turn.objects.filter(pk=key))(key).read()` gives what `list` would give for that queryset.
    It always runs on the default database.
    """

    build: Callable[..., QuerySet[Any, R]]

    def __call__(self, *arguments: Any) -> "Rows[R]":
        return Rows(self.build, arguments)


@dataclass(frozen=True)
class Rows(Generic[R]):
    build: Callable[..., QuerySet[Any, R]]
    arguments: tuple[Any, ...] = ()

    def read(self) -> list[R]:
        select = _select(self.build, len(self.arguments), transaction.get_connection().vendor)
        return select.run(self._filled(select.statement))

    def first(self) -> R | None:
        return next(iter(self.read()), None)

    def update(self, **fields: Any) -> int:
        with transaction.mark_for_rollback_on_error(), transaction.get_connection().cursor() as cursor:
            cursor.execute(*self.update_statement(fields)[1])
            return int(cursor.rowcount)

    def update_statement(self, fields: dict[str, Any]) -> tuple[type[Model], Statement]:
        """An update of the state passes over the rows whose table of transitions forbids it."""
        shape = tuple((name, value if _is_in_sql(name, value) else Blank) for name, value in fields.items())
        model, statement = _update(self.build, len(self.arguments), shape, transaction.get_connection().vendor)
        return model, self._filled(statement, fields)

    def _filled(self, statement: Statement, fields: dict[str, Any] | None = None) -> Statement:
        (sql, values), database = statement, transaction.get_connection()
        given = dict(enumerate(self.arguments)) | (fields or {})
        return sql, [each.filled(given, database) if isinstance(each, Blank) else each for each in values]


def rows_returned_by(model: type[Model], update: Statement) -> list[Any]:
    """Run it, and give the rows as they then are."""
    select, columns = _whole_rows(model, transaction.get_connection().vendor)
    return select.run((f"{update[0]} RETURNING {columns}", update[1]))


class _Select:
    def __init__(self, rows: QuerySet[Any, Any]) -> None:
        self._rows, self._compiler = rows, rows.all().query.get_compiler(rows.db)
        sql, values = self._compiler.as_sql()
        self.statement = sql, list(values)

    def run(self, statement: Statement) -> list[Any]:
        """The ORM does all the rest, such as making instances."""
        rows, compiler = cast(Any, self._rows.all()), cast(Any, copy(self._compiler))
        compiler.connection, compiler.as_sql = transaction.get_connection(), lambda: statement
        rows.query.get_compiler = lambda *args, **kwargs: compiler
        return list(rows)


@lru_cache(256)
def _select(build: Callable[..., Any], arguments: int, vendor: str) -> _Select:
    return _Select(_with_blanks(build, arguments))


@cache
def _whole_rows(model: type[Model], vendor: str) -> tuple[_Select, str]:
    quote = transaction.get_connection().ops.quote_name
    columns = ", ".join(quote(str(field.column)) for field in model._meta.concrete_fields)
    return _Select(model._default_manager.order_by()), columns


@lru_cache(256)
def _update(build: Callable[..., Any], arguments: int, shape: Any, vendor: str) -> tuple[type[Model], Statement]:
    rows, fields = _with_blanks(build, arguments), dict(shape)
    if "state" in fields:
        rows = rows.filter(rows.model.can_move_to(fields["state"]))  # guard: an update follows the table
    for name in [name for name, value in shape if value is Blank]:
        fields[name] = Blank(name)
        fields[name].column = rows.model._meta.get_field(name)
    query = cast(UpdateQuery, rows.query.chain(UpdateQuery))
    query.add_update_values(fields)
    sql, values = query.get_compiler(rows.db).as_sql()
    return rows.model, (sql, list(values))


def _with_blanks(build: Callable[..., Any], arguments: int) -> Any:
    rows = build(*map(Blank, range(arguments)))
    for lookup in rows.query.where.leaves():
        if isinstance(blank := getattr(lookup, "rhs", None), Blank):
            blank.column = lookup.lhs.output_field
    return rows


def _is_in_sql(name: str, value: Any) -> bool:
    return name == "state" or hasattr(value, "resolve_expression")
