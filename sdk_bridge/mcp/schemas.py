"""Repairing a tool's input schema into valid JSON Schema 2020-12 for an object. No I/O.

A keyword that is wrong is dropped, which only widens what the model may send. The server still checks the arguments.
"""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from sdk_bridge.jsontext import is_deeper_than

META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
TYPES = "string", "integer", "number", "boolean", "array", "object", "null"
MAX_DEPTH = 64  # of JSON values. A request nests the schema further, and parsers give up at about twice this.
ONE_SCHEMA = {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
ONE_SCHEMA |= {"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
LIST_OF_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}

Schema = dict[str, Any]


class Unusable(ValueError):
    """A tool's input schema cannot be repaired. The message is a clause about the tool."""


def repaired(given: Any) -> tuple[Schema, list[str]]:
    """Return the repaired schema, and a clause that describes each repaired fault. Raises `Unusable`."""
    if given is None:
        return {"type": "object"}, ["it has no input schema"]
    if not isinstance(given, dict) or not _allows_object(given.get("type")):
        raise Unusable("its input schema is not that of an object")
    if is_deeper_than(MAX_DEPTH, given):
        raise Unusable(f"its input schema is nested more than {MAX_DEPTH} deep")
    try:
        text = json.dumps(given, allow_nan=False)
    except ValueError:
        raise Unusable("its input schema has a number that is not JSON") from None
    schema, faults = json.loads(_repaired(text))
    return schema, faults


@lru_cache(maxsize=2048)
def _repaired(text: str) -> str:
    """Repair a schema from JSON text to JSON text, so that it can be cached: tools are listed before every call."""
    schema, faults = json.loads(text), list[str]()
    schema.pop("$schema", None)  # Gemini refuses that key
    schema["type"] = "object"
    parts = list(_repair_each_part(schema, "", faults))
    for place, part in parts:
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in part and not _resolves(part[keyword], schema):
                del part[keyword]
                faults.append(f"{place}{keyword} leads nowhere")
    return json.dumps([schema, faults])


def _repair_each_part(schema: Schema, place: str, faults: list[str]) -> Iterator[tuple[str, Schema]]:
    """Repair the schema and those inside it in place, and yield each with its path."""
    _update_older_forms(schema)
    for keyword, value in list(schema.items()):
        if keyword in ONE_SCHEMA and isinstance(value, dict):
            yield from _repair_each_part(value, f"{place}{keyword}.", faults)
        elif (keys := _keys_of_schemas(keyword, value)) is not None:
            for key in keys:
                if isinstance(value[key], dict):
                    yield from _repair_each_part(value[key], f"{place}{keyword}.{key}.", faults)
                elif not isinstance(value[key], bool):
                    value[key] = {}
                    faults.append(f"{place}{keyword}.{key} is not a schema")
        elif not _is_valid(keyword, value):
            del schema[keyword]
            faults.append(f"{place}{keyword} is not valid")
    yield place, schema


def _keys_of_schemas(keyword: str, value: Any) -> Sequence[str | int] | None:
    """Return the names or indexes of the schemas in a keyword's value, or None if it is no collection of them."""
    if keyword in SCHEMAS_BY_NAME and isinstance(value, dict):
        return list(value)
    return range(len(value)) if keyword in LIST_OF_SCHEMAS and isinstance(value, list) and value else None


def _is_valid(keyword: str, value: Any) -> bool:
    """Check one keyword. The commonest are checked here, since the metaschema takes a quarter of a millisecond."""
    if keyword in ("description", "title"):
        return isinstance(value, str)
    return (keyword == "type" and value in TYPES) or META.is_valid({keyword: value})


def _update_older_forms(schema: Schema) -> None:
    """Rewrite what was right in an earlier draft: tuples, and exclusive limits as flags."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for flag, limit in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and limit in schema:
            schema[flag] = schema.pop(limit)


def _resolves(reference: str, root: Schema) -> bool:
    """Whether the reference names a schema inside this one. Nothing is fetched."""
    try:
        found = Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference)
    except Exception:  # a pointer into a list or a string raises more than `Unresolvable`
        return False
    return isinstance(found.contents, dict | bool)


def _allows_object(declared: Any) -> bool:
    return declared in (None, "object") or (isinstance(declared, list) and "object" in declared)
