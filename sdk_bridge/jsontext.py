"""JSON that survives a round trip whole: any character, and numbers of any size."""

import re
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


def loads(text: str) -> Any:
    return simplejson.loads(text, parse_int=_integer, parse_float=_real)


def loads_bounded(text: str) -> Any:
    """Parse an outsider's JSON. Raises `TooDeep`, or another `ValueError` if it is not JSON."""
    try:
        value = loads(text)
    except RecursionError:
        raise TooDeep from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    raise TooDeep


def dumps(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """JSON text that any database or socket takes: NUL and lone surrogates are escaped, nothing else."""
    text = simplejson.dumps(value, ensure_ascii=False, ignore_nan=True, indent=indent, sort_keys=sort_keys)
    return text.encode(errors="backslashreplace").decode()


def as_text(value: Any, *, indent: int | None = None) -> str:
    """A value for a reader: a string as it is, nothing for None, and JSON for the rest."""
    if value is None:
        return ""
    return well_formed(value) if isinstance(value, str) else dumps(value, indent=indent)


def well_formed(text: str) -> str:
    return SURROGATE.sub("\ufffd", text)


def _integer(digits: str) -> int | Literal:
    return int(digits) if len(digits) <= 600 else Literal(digits)  # Python may refuse 640 digits


def _real(digits: str) -> float | Literal:
    number = float(digits)
    exact = repr(number) == digits or (len(digits) <= 15 and 1e-300 < abs(number) < 1e300)
    return number if exact else Literal(digits)
