"""Tools' JSON schemas, in a form that providers accept."""

import re
from typing import Any

from sdk_bridge.jsontext import value_at

PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
VALUES = {"const", "default", "enum", "examples"}
COMBINATORS = ("allOf", "anyOf", "oneOf")
NOT_AT_ROOT = (*COMBINATORS, "enum", "not")  # OpenAI and Anthropic refuse a whole request for one of these


def with_array_items(schema: Any) -> Any:
    """Return the schema with `items` on every array. OpenAI refuses a whole request for a tuple that lacks it."""
    if isinstance(schema, list):
        return [with_array_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {keyword: _under(keyword, value) for keyword, value in schema.items()}
    if mended.get("type") == "array" and "items" not in mended:
        members = mended.get("prefixItems", [])
        distinct = [member for index, member in enumerate(members) if member not in members[:index]]
        mended["items"] = {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})
    return mended


def plain_root(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Flatten the combinators at the root of a tool's schema, such as `anyOf`.

    Returns a plain object schema with the properties of all branches, and the root keywords that were removed.
    """
    if not (rules := {keyword: schema[keyword] for keyword in NOT_AT_ROOT if keyword in schema}):
        return schema, rules
    branches = [each for keyword in COMBINATORS if isinstance(rules.get(keyword), list) for each in rules[keyword]]
    forms: dict[str, list[Any]] = {}
    for branch in (_resolved(each, schema) for each in [schema, *branches]):
        for name, form in found.items() if isinstance(found := branch.get("properties"), dict) else ():
            forms[name] = known if form in (known := forms.get(name, [])) else [*known, form]
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    rest = {keyword: value for keyword, value in schema.items() if keyword not in rules}
    return {**rest, "type": "object", "properties": properties}, rules


def valid_names(schema: dict[str, Any]) -> dict[str, str]:
    """Map each property name that Anthropic and Gemini refuse to a valid replacement."""
    names: dict[str, str] = {}
    if not isinstance(properties := schema.get("properties"), dict):
        return names
    for real in (name for name in properties if not PROPERTY_NAME.fullmatch(name)):
        name = stem = re.sub(r"[^A-Za-z0-9_]", "_", real)[:58] or "_"
        number = 1
        while name in properties or name in names.values():
            name = f"{stem}_{(number := number + 1)}"
        names[real] = name
    return names


def with_valid_names(schema: dict[str, Any]) -> dict[str, Any]:
    if not (names := valid_names(schema)):
        return schema
    renamed = {**schema, "properties": {names.get(name, name): each for name, each in schema["properties"].items()}}
    if isinstance(required := schema.get("required"), list):
        renamed["required"] = [names.get(name, name) if isinstance(name, str) else name for name in required]
    return renamed


def _resolved(branch: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Return a branch of a schema, or the definition that it refers to."""
    match branch:
        case {"$ref": str(reference)} if reference.startswith("#/"):
            branch = value_at(root, *reference.split("/")[1:])
    return branch if isinstance(branch, dict) else {}


def _under(keyword: str, value: Any) -> Any:
    if keyword in SCHEMAS_BY_NAME and isinstance(value, dict):
        return {name: with_array_items(each) for name, each in value.items()}
    return value if keyword in VALUES else with_array_items(value)
