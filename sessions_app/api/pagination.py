"""Cursor pagination, whose pages neither skip nor repeat a row, and cost the same however deep they are."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from rest_framework import serializers

Cursor = tuple[datetime, UUID]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
NO_CURSOR = "This is not the next_cursor of a page."


def write_cursor(moment: datetime, key: UUID) -> str:
    return f"{(moment - EPOCH) // MICROSECOND}_{key.hex}"


def read_cursor(text: str) -> Cursor:
    """Parse a cursor that `write_cursor` made, or raise `ValueError` or `OverflowError`."""
    microseconds, _, key = text.partition("_")
    return EPOCH + int(microseconds) * MICROSECOND, UUID(key)


class CursorField(serializers.CharField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        try:
            return read_cursor(super().run_validation(data))
        except (ValueError, OverflowError):
            raise serializers.ValidationError(NO_CURSOR) from None


def by_id(rows: QuerySet[Any], show: Callable[[list[Any]], Any], limit: int, cursor: int) -> dict[str, Any]:
    """Return a page of the rows whose id is above the cursor, oldest first."""
    found = list(rows.filter(id__gt=cursor).order_by("id")[: limit + 1])
    return {"results": show(found[:limit]), "next_cursor": found[limit - 1].id if len(found) > limit else None}


def newest_first(
    rows: QuerySet[Any], show: Callable[[list[Any]], Any], limit: int, cursor: Cursor | None
) -> dict[str, Any]:
    if cursor:
        rows = rows.filter(created_at__lte=cursor[0]).exclude(created_at=cursor[0], id__gte=cursor[1])
    found = list(rows.order_by("-created_at", "-id")[: limit + 1])
    last = found[limit - 1] if len(found) > limit else None
    following = last and write_cursor(last.created_at, last.id)
    return {"results": show(found[:limit]), "next_cursor": following}
