"""Keeping every digit of a number that is meant for a `Decimal`, which pydantic would read through a float."""

from collections.abc import Iterator
from typing import Any

from sdk_bridge.jsontext import Literal


def with_exact_decimals(value: Any, schema: dict[str, Any]) -> Any:
    """Turn each number that is too long for a float into text, where pydantic's schema takes both, as for a Decimal."""

    def forms_of(part: Any) -> Iterator[dict[str, Any]]:
        if isinstance(part, dict):
            yield part
            referred = schema.get("$defs", {}).get(str(part.get("$ref")).rpartition("/")[2])
            for each in [referred, *part.get("anyOf", ()), *part.get("oneOf", ())]:
                yield from forms_of(each)

    def exact(part: Any, schemas: list[Any]) -> Any:
        if not isinstance(part, Literal | dict | list):
            return part
        forms = {id(form): form for each in schemas for form in forms_of(each)}.values()
        if isinstance(part, dict):
            return {key: exact(each, [_of_key(form, key) for form in forms]) for key, each in part.items()}
        if isinstance(part, list):
            return [exact(each, [_of_item(form, at) for form in forms]) for at, each in enumerate(part)]
        types = [form.get("type") for form in forms]
        return repr(part) if "number" in types and "string" in types else part

    return exact(value, [schema])


def _of_key(schema: dict[str, Any], key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _of_item(schema: dict[str, Any], index: int) -> Any:
    return first[index] if index < len(first := schema.get("prefixItems", ())) else schema.get("items")
