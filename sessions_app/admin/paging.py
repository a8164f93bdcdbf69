"""Counting without reading a whole table."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.paginator import Paginator
from django.db.models import QuerySet

if TYPE_CHECKING:
    AnyPaginator = Paginator[Any]
else:
    AnyPaginator = Paginator

COUNT_CAP = 1000


def capped_count(rows: QuerySet[Any], cap: int = COUNT_CAP) -> int:
    """At most one more than the cap."""
    return rows.order_by().values("pk")[: cap + 1].count()


class CappedPaginator(AnyPaginator):
    """Counts only a little way past the page that is asked for."""

    def __init__(self, rows: QuerySet[Any], per_page: int, page: str) -> None:
        super().__init__(rows, per_page)
        self.cap = max(COUNT_CAP, (int(page[:6]) + 5) * per_page if page.isdecimal() else 0)

    @cached_property
    def count(self) -> int:
        return capped_count(self.object_list, self.cap)  # type: ignore[arg-type]
