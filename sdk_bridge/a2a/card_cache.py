"""A per-process cache of agent cards, which expire as their `Cache-Control` header says."""

import re
import time
from collections.abc import Hashable

from .card import Agreement

LONGEST_SECONDS = 300
MOST_CARDS = 1000

_kept: dict[Hashable, tuple[Agreement, float]] = {}  # each with its expiry time


def recall(key: Hashable) -> Agreement | None:
    agreement, end = _kept.get(key, (None, 0))
    return agreement if time.monotonic() < end else None


def keep(key: Hashable, agreement: Agreement, cache_control: str) -> None:
    if len(_kept) >= MOST_CARDS:
        _kept.clear()
    _kept[key] = agreement, time.monotonic() + _seconds_allowed(cache_control.lower())


def forget(key: Hashable) -> None:
    _kept.pop(key, None)


def _seconds_allowed(cache_control: str) -> int:
    max_age = re.search(r"\bmax-age=(\d{1,10})", cache_control)
    return min(int(max_age[1]), LONGEST_SECONDS) if max_age and not re.search("no-(cache|store)", cache_control) else 0
