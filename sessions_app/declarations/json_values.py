"""Converting Python's and Django's usual values to JSON values."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.core.files import File
from django.db.models import Model
from django.db.models.fields.files import FieldFile
from django.http import HttpResponseBase
from django.utils.datastructures import MultiValueDict
from django.utils.functional import Promise
from pydantic_core import to_jsonable_python

from sdk_bridge.jsontext import Literal

from .attachments import Attachment

NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


def to_json_value(value: Any, in_place_of_file: Callable[[Attachment], Any] | None = None) -> Any:
    """Convert a value to JSON types, or raise if it has no JSON form. Nothing is dropped or changed to null."""

    def fallback(part: Any) -> Any:
        return in_place_of_file(part) if in_place_of_file and isinstance(part, Attachment) else _plain(_simpler(part))

    return _finite(to_jsonable_python(_plain(value), fallback=fallback))


def _plain(value: Any) -> Any:
    """Convert subclasses of dict, list and tuple to plain dicts and lists, at any depth.

    pydantic would read such a subclass as its base, for which a form's errors are empty.
    """
    match value:
        case MultiValueDict():
            return _plain(dict(value.lists()))
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case tuple() if hasattr(value, "_asdict"):
            return _plain(value._asdict())
        case list() | tuple():
            return [_plain(each) for each in value]
    return value


def _simpler(value: Any) -> Any:
    """Convert a value that pydantic does not know to one that it does, or raise `TypeError`."""
    match value:
        case Literal():  # a number from outside that is too long for a float
            return repr(value)
        case Promise():  # such as gettext_lazy and reverse_lazy
            return str(value)
        case Model():  # all of its fields, such as a password's hash, might be more than was meant
            raise TypeError(f"{type(value).__name__} is a model instance. Pick its fields, as with `.values(...)`.")
        case FieldFile():
            return value.name or ""  # as `.values()` has it
        case File() | HttpResponseBase():  # both can be iterated, but not as anyone would mean
            raise TypeError(f"{type(value).__name__} has no JSON form. Return what it holds, or an Attachment.")
        case Mapping():
            return dict(value)
        case memoryview():
            return bytes(value)
        case Iterable():  # such as a queryset, a page of one, or a dict's values
            return list(value)
    raise TypeError(f"{type(value).__name__} has no JSON form.")


def _finite(value: Any) -> Any:
    """Replace infinities and NaN with text, since JSON has no numbers for them."""
    match value:
        case float() if not math.isfinite(value):
            return NOT_FINITE.get(value, "NaN")
        case dict():
            return {key: _finite(each) for key, each in value.items()}
        case list():
            return [_finite(each) for each in value]
    return value
