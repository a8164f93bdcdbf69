"""Formatting durations, counts and untrusted values for people to read."""

import re
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from sdk_bridge import jsontext

UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


# Characters that hide or reorder text, which would let an approval look like something that it is not.
INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: Any, indent: int | None = None) -> str:
    """Return a value as text, with an escape for each character that hides or reorders text."""
    text = jsontext.as_text(value, indent=indent).replace("\r\n", "\n")
    return INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def plain_path(path: str) -> str:
    """Show a file's path on one line, with an escape for each invisible character and each byte that is not UTF-8."""
    if path.isprintable():
        return path
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def duration(span: timedelta | float) -> str:
    """Format a length of time, such as "40 ms", "2.5 s", "14 min" or "1 d 23 h"."""
    seconds = max(span.total_seconds() if isinstance(span, timedelta) else span, 0)
    if seconds < 10:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    index = next(n for n, (_, size) in enumerate(UNITS) if seconds >= size)
    (unit, size), rest = UNITS[index], seconds % UNITS[index][1]
    finer = (
        f" {rest // UNITS[index + 1][1]:.0f} {UNITS[index + 1][0]}" if index < 2 and rest >= UNITS[index + 1][1] else ""
    )
    return f"{seconds // size:.0f} {unit}{finer}"


def since(moment: datetime) -> str:
    return duration(timezone.now() - moment)


def until(moment: datetime) -> str:
    return duration(moment - timezone.now())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tokens_and_cost(usage: Any) -> str:
    """Format a usage, such as "1,200 tokens in, 30 out, $0.0041"."""
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    if usage.unpriced_requests == usage.requests:
        return f"{tokens}, cost unknown" if usage.requests else tokens
    places = 2 if usage.known_cost >= 1 or not usage.known_cost else max(1 - usage.known_cost.adjusted(), 2)
    rest = f" and {counted(usage.unpriced_requests, 'request')} of unknown cost" if usage.unpriced_requests else ""
    return f"{tokens}, ${usage.known_cost:,.{places}f}{rest}"
