"""Counts, existence checks and pagination that do not read a whole table."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils.functional import cached_property

COUNT_CAP = 1000


def capped_count(rows: QuerySet[Any], cap: int = COUNT_CAP) -> int:
    """Count the rows, but stop at `cap` + 1."""
    return rows.order_by().values("pk")[: cap + 1].count()


def has_any(related: QuerySet[Any]) -> IsNull:
    """Return an annotation that says whether any related row exists.

    It replaces `Exists`, for which PostgreSQL may first hash the whole of the other table.
    """
    return IsNull(Subquery(related.order_by().values("pk")[:1]), False)


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """A paginator that counts rows only up to `COUNT_CAP`, or five pages past the requested one if that is more."""

    def __init__(self, rows: QuerySet[Any], per_page: int, page: str) -> None:
        super().__init__(rows, per_page)
        self.cap = max(COUNT_CAP, (int(page[:6]) + 5) * per_page if page.isdecimal() else 0)

    @cached_property
    def count(self) -> int:
        return capped_count(self.object_list, self.cap)  # type: ignore[arg-type]
