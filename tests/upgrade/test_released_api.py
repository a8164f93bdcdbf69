"""The REST API keeps every route, parameter and field that the last release's OpenAPI document had."""

import json
import subprocess

import pytest

from tests.support.deployment import ROOT

from .release_2 import COMMIT

pytestmark = [pytest.mark.full, pytest.mark.ci]  # it needs git's history

DOCUMENT = "sessions_app/api/openapi.json"
# Each has its step in the changelog.
CHANGED = {"EventPage.next_cursor: integer, required", "Call.deadline: string, required"}


def promises_in(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            where, status = f"{method.upper()} {path}", min(operation["responses"])
            yield from (f"{where} takes {each['name']} in the {each['in']}" for each in operation.get("parameters", ()))
            bodies = {"takes": operation.get("requestBody"), f"gives {status}": operation["responses"][status]}
            for what, body in bodies.items():
                if body:
                    yield f"{where} {what} {type_of(next(iter(body['content'].values()))['schema'])}"
    for name, schema in document["components"]["schemas"].items():
        for field, value in schema.get("properties", {}).items():
            yield f"{name}.{field}: {type_of(value)}{', required' if field in schema.get('required', ()) else ''}"


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if parts := schema.get("oneOf") or schema.get("allOf"):
        return " or ".join(map(type_of, parts))
    types = schema.get("type", "any JSON")
    return types if isinstance(types, str) else " or ".join(types)


def test_nothing_of_the_released_document_is_gone_or_changed():
    released = set(promises_in(json.loads(subprocess.check_output(["git", "show", f"{COMMIT}:{DOCUMENT}"], cwd=ROOT))))

    assert len(released) > 100
    assert released - set(promises_in(json.loads((ROOT / DOCUMENT).read_text()))) == CHANGED
