"""Tools' JSON schemas, in a form that providers accept."""

from typing import Any

SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
VALUES = {"const", "default", "enum", "examples"}


def accepted(schema: Any) -> Any:
    """The same schema, with `items` on every array. OpenAI refuses a whole request for a tuple that lacks it."""
    if isinstance(schema, list):
        return [accepted(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {keyword: _under(keyword, value) for keyword, value in schema.items()}
    if mended.get("type") == "array" and "items" not in mended:
        members = mended.get("prefixItems", [])
        distinct = [member for index, member in enumerate(members) if member not in members[:index]]
        mended["items"] = {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})
    return mended


def _under(keyword: str, value: Any) -> Any:
    if keyword in SCHEMAS_BY_NAME:
        return {name: accepted(each) for name, each in value.items()}
    return value if keyword in VALUES else accepted(value)
