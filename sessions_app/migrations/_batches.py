"""Changing a large table in a data migration, with progress shown, in batches that each commit by themselves."""

import sys
import time
from collections.abc import Callable
from typing import Any

from django.db import transaction

REPORT_SECONDS = 5


def in_batches(title: str, rows: Any, change: Callable[[Any], object], size: int = 5000) -> None:
    """Call `change` with a queryset of each batch of these rows.

    In a migration with `atomic = False`, a run that is cut short keeps its work. So `change` must be safe to repeat, or
    else take its rows out of `rows`.
    """
    rows, done, total, reported_at = rows.order_by("pk"), 0, rows.count(), time.monotonic()
    rest = rows
    while keys := list(rest.values_list("pk", flat=True)[:size]):
        with transaction.atomic(rows.db):
            change(rows.filter(pk__gte=keys[0], pk__lte=keys[-1]))
        rest, done = rows.filter(pk__gt=keys[-1]), done + len(keys)
        if time.monotonic() - reported_at >= REPORT_SECONDS:
            reported_at = time.monotonic()
            print(f"\n    {title}: {done:,} of {total:,}", end="", file=sys.stderr, flush=True)
