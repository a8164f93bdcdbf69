"""Answers that must match a caller's JSON schema."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from sdk_bridge import jsontext
from sessions_app.models import Turn

from . import inputs
from .errors import InvalidInput

MAX_TRIES = 3
CPU_SECONDS = 5
MAX_SCHEMA_CHARACTERS = 64_000
NOT_FULFILLED = "OUTPUT_SCHEMA_NOT_FULFILLED"
FENCE = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


def check_schema(schema: Any) -> None:
    if schema is None:
        return
    text = jsontext.dumps(schema)
    inputs.check_length("outputSchema", text, MAX_SCHEMA_CHARACTERS)
    try:
        validator_for(schema, Draft202012Validator).check_schema(json.loads(text))
    except (SchemaError, RecursionError, OverflowError, TypeError, ValueError, AttributeError) as error:
        raise InvalidInput(f"The outputSchema is no JSON Schema: {str(error).splitlines()[0][:300]}") from None


def prompt(turn: Turn) -> str:
    return f"{turn.prompt}\n\n{_demand(turn)}" if turn.output_schema else str(turn.prompt)


def correction(turn: Turn, problem: str) -> str:
    return f"That answer cannot be used: {problem}\n\n{_demand(turn)}"


def output(turn: Turn, answer: str) -> Any:
    """The turn's output, from an answer that has no problem."""
    if not turn.output_schema:
        return answer
    fenced = FENCE.fullmatch(answer.strip())
    return jsontext.loads_bounded(fenced[1] if fenced else answer)


def problem(turn: Turn, answer: str | None) -> str | None:
    """Why a final answer does not match the turn's schema."""
    if answer is None or not turn.output_schema:
        return None
    try:
        pair = jsontext.dumps([turn.output_schema, output(turn, answer)])
    except ValueError:
        return "it is not JSON."
    command = [sys.executable, "-P", str(Path(__file__).with_name("validator.py")), str(CPU_SECONDS)]
    verdict = subprocess.run(command, input=pair.encode(), capture_output=True, start_new_session=True)
    if verdict.returncode:
        return f"the schema cannot be applied to it, or takes over {CPU_SECONDS} s."
    found: str | None = json.loads(verdict.stdout)
    return found


def _demand(turn: Turn) -> str:
    schema = jsontext.dumps(turn.output_schema)
    return f"Give your final answer as JSON and nothing else, matching this JSON Schema:\n{schema}"
