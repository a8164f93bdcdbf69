"""Lossless JSON parsing and writing: any character, and numbers of any size, survive a round trip."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import simplejson

MAX_DEPTH = 200
SURROGATE = re.compile("[\ud800-\udfff]")


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested deeper than the limit of {MAX_DEPTH} levels.")


class Literal(simplejson.RawJSON):
    """A number that `int` or `float` would refuse or change, kept as it was written."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return str(self.encoded_json)


def loads(text: str, *, nan_as_text: bool = False, unique_keys: bool = False) -> Any:
    """Parse JSON without losing precision.

    NaN and Infinity, which Python's encoder writes, are refused, or with `nan_as_text` read as strings. If an object
    has a key twice, the last value counts, or with `unique_keys` it is refused.
    """
    constants, objects = str if nan_as_text else None, _unique if unique_keys else None
    return simplejson.loads(
        text, parse_int=_integer, parse_float=_real, parse_constant=constants, object_pairs_hook=objects
    )


def loads_as_floats(text: str) -> Any:
    """Parse JSON for code that does arithmetic: a decimal with more digits than a float holds is rounded."""
    return simplejson.loads(text, parse_int=_integer)


def loads_as_written(text: str) -> Any:
    """Parse JSON so that every number with a fraction or an exponent keeps its spelling, such as 3.10."""
    return simplejson.loads(text, parse_int=_integer, parse_float=Literal)


def loads_bounded(text: str, *, nan_as_text: bool = False, unique_keys: bool = False) -> Any:
    """Parse untrusted JSON, with a limit on nesting. Raises `TooDeep`, or another `ValueError` if it is not JSON."""
    try:
        value = loads(text, nan_as_text=nan_as_text, unique_keys=unique_keys)
    except RecursionError:
        raise TooDeep from None
    if is_deeper_than(MAX_DEPTH, value):
        raise TooDeep
    return value


def dumps(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """Write JSON that any database or socket accepts.

    NUL and lone surrogates are escaped, and other non-ASCII characters are not.
    """
    text = simplejson.dumps(value, ensure_ascii=False, ignore_nan=True, indent=indent, sort_keys=sort_keys)
    return text.encode(errors="backslashreplace").decode()


def dumps_well_formed(value: Any) -> str:
    """Write JSON with lone surrogates replaced by U+FFFD, for a parser that refuses them."""
    return well_formed(simplejson.dumps(value, ensure_ascii=False, ignore_nan=True))


def dumps_as_ascii(value: Any) -> str:
    """Write ASCII-only JSON, for a line-based reader that may take a character such as U+2028 for a line break."""
    return simplejson.dumps(value, ignore_nan=True)


def dumps_strictly(value: Any, default: Callable[[Any], Any]) -> str:
    """Write JSON, raising `ValueError` for Infinity and NaN, which `dumps` writes as null.

    `default` converts values of other types.
    """
    return simplejson.dumps(value, default=default)


def as_text(value: Any, *, indent: int | None = None) -> str:
    """Format a value for display: a string as it is, None as "", and anything else as JSON."""
    if value is None:
        return ""
    return well_formed(value) if isinstance(value, str) else dumps(value, indent=indent)


def well_formed(text: str) -> str:
    return SURROGATE.sub("\ufffd", text)


def value_at(value: Any, *keys: str) -> Any:
    """Return the part of a JSON value at this path of keys, or None if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def values_in(value: Any) -> Iterator[Any]:
    """Yield a JSON value, and every value inside it at any depth."""
    yield value
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from values_in(each)


def is_deeper_than(levels: int, value: Any) -> bool:
    """Whether a JSON value has objects or arrays nested more than `levels` deep."""
    level = [value]
    for _ in range(levels + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    return True


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The field {key[:64]!r} is given twice")
    return value


def _integer(digits: str) -> int | Literal:
    return int(digits) if len(digits) <= 600 else Literal(digits)  # Python may refuse 640 digits


def _real(digits: str) -> float | Literal:
    number = float(digits)
    is_zero = not digits.strip("-0.")
    exact = repr(number) == digits or is_zero or (len(digits) <= 15 and 1e-300 < abs(number) < 1e300)
    return number if exact else Literal(digits)
