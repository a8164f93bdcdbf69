"""Answers that must match a caller's JSON schema."""

import json
import re
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from sdk_bridge import jsontext
from sessions_app.models import Turn

from . import inputs
from .errors import InvalidInput

MAX_TRIES = 3
MAX_SCHEMA_CHARACTERS = 64_000
NOT_FULFILLED = "OUTPUT_SCHEMA_NOT_FULFILLED"
FENCE = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


class Unfulfilled(ValueError):
    pass


def check_schema(schema: Any) -> None:
    if schema is None:
        return
    inputs.check_length("outputSchema", jsontext.dumps(schema), MAX_SCHEMA_CHARACTERS)
    try:
        validator_for(schema, Draft202012Validator).check_schema(_plain(schema))
    except (SchemaError, RecursionError, TypeError, ValueError, AttributeError) as error:
        raise InvalidInput(f"The outputSchema is no JSON Schema: {str(error).splitlines()[0][:300]}") from None


def prompt(turn: Turn) -> str:
    return f"{turn.prompt}\n\n{_demand(turn)}" if turn.output_schema else str(turn.prompt)


def correction(turn: Turn, problem: Unfulfilled) -> str:
    return f"That answer cannot be used: {problem}\n\n{_demand(turn)}"


def output(turn: Turn, answer: str) -> Any:
    """The turn's output. Raises `Unfulfilled`."""
    if not turn.output_schema:
        return answer
    fenced = FENCE.fullmatch(answer.strip())
    try:
        value = jsontext.loads_bounded(fenced[1] if fenced else answer)
    except ValueError:
        raise Unfulfilled("it is not JSON.") from None
    schema = _plain(turn.output_schema)
    try:  # with an empty registry, a `$ref` fetches nothing
        error = best_match(
            validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(_plain(value))
        )
    except Exception as fault:
        raise Unfulfilled(f"the schema cannot be applied ({type(fault).__name__}).") from None
    if error:
        raise Unfulfilled(f"at {error.json_path}, {error.message[:300]}.")
    return value


def _demand(turn: Turn) -> str:
    schema = jsontext.dumps(turn.output_schema)
    return f"Give your final answer as JSON and nothing else, matching this JSON Schema:\n{schema}"


def _plain(value: Any) -> Any:
    return json.loads(jsontext.dumps(value))
