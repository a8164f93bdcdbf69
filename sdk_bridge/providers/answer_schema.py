"""A typed answer's JSON schema, in the forms that providers' structured output takes. No I/O."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from sdk_bridge import jsontext

from .history import Json, json_object
from .schemas import with_array_items

KEY = "answer"  # providers want an object at the root, so any other value goes under this key
DEFINITIONS = ("$defs", "definitions")
OTHER_REFERENCE = re.compile(r'"\$ref": (?!"#/(\$defs|definitions)/)')
KEPT = ("type", "enum", "const", "title", "description")


class Inexpressible(Exception):
    """The schema cannot be closed for structured output without ruling out valid answers."""


@dataclass(frozen=True)
class AnswerSchema:
    whole: Json
    is_wrapped: bool

    @classmethod
    def of(cls, schema: Any) -> Self | None:
        """Return None for no schema, and for one that refers to anything but its own definitions."""
        if not isinstance(schema, dict) or OTHER_REFERENCE.search(jsontext.dumps(schema)):
            return None
        if schema.get("type") == "object":
            return cls(schema, is_wrapped=False)
        value = {keyword: each for keyword, each in schema.items() if keyword not in DEFINITIONS}
        definitions = {keyword: schema[keyword] for keyword in DEFINITIONS if keyword in schema}
        return cls({"type": "object", "properties": {KEY: value}, "required": [KEY], **definitions}, is_wrapped=True)

    @cached_property
    def closed(self) -> Json | None:
        """The schema with no extra properties allowed and only keywords that every provider accepts, or None."""
        return self._closed(requires_all=False)

    def for_openai(self) -> Json:
        """Return the schema in OpenAI's format, strict if possible. OpenAI treats a non-strict one as a hint."""
        strict = self._closed(requires_all=True)
        return {"name": KEY, "schema": strict or with_array_items(self.whole), "strict": bool(strict)}

    def unwrap(self, text: str) -> str:
        value = json_object(text) if self.is_wrapped else None
        return jsontext.dumps(value[KEY]) if value and value.keys() == {KEY} else text

    def _closed(self, *, requires_all: bool) -> Json | None:
        try:
            return _close(self.whole, requires_all)
        except Inexpressible:
            return None


def _close(schema: Any, requires_all: bool) -> Json:
    """Return the schema with no extra properties allowed in any object, or raise `Inexpressible`.

    Limits such as `minimum` are dropped. The prompt has them, and the answer is validated against them.
    """
    if not isinstance(schema, dict) or schema.keys() & {"allOf", "prefixItems", "patternProperties"}:
        raise Inexpressible
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    closed = {keyword: schema[keyword] for keyword in KEPT if keyword in schema}
    types = kind if isinstance(kind := schema.get("type"), list) else [kind]
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        closed["anyOf"] = [_close(branch, requires_all) for branch in branches]
    elif not closed.keys() & {"type", "enum", "const"}:
        raise Inexpressible
    if "array" in types:
        closed["items"] = _close(schema.get("items"), requires_all)
    if "object" in types:
        closed |= _closed_object(schema, requires_all)
    for keyword in (keyword for keyword in DEFINITIONS if keyword in schema):
        closed[keyword] = {name: _close(each, requires_all) for name, each in schema[keyword].items()}
    return closed


def _closed_object(schema: Json, requires_all: bool) -> Json:
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (properties and isinstance(required, list) and set(required) <= properties.keys()):
        raise Inexpressible
    if schema.get("additionalProperties"):
        raise Inexpressible
    closed = {name: _close(each, requires_all) for name, each in properties.items()}
    if requires_all and not all(name in required or _has_usable_default(each) for name, each in properties.items()):
        raise Inexpressible  # the model would have to make a value up
    return {"properties": closed, "required": list(closed) if requires_all else required, "additionalProperties": False}


def _has_usable_default(schema: Json) -> bool:
    return schema.get("default") is not None or ("default" in schema and {"type": "null"} in schema.get("anyOf", []))
