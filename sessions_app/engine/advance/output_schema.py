"""Answers that must match a caller's JSON schema."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from sdk_bridge import jsontext
from sessions_app.models import Turn

MAX_TRIES = 3
CPU_SECONDS = 5
FENCE = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


def prompt(turn: Turn) -> str:
    return f"{turn.prompt}\n\n{_instruction(turn)}" if turn.output_schema else str(turn.prompt)


def correction(turn: Turn, problem: str) -> str:
    return f"That answer cannot be used: {problem}\n\n{_instruction(turn)}"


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
    command = [sys.executable, "-P", str(Path(__file__).with_name("schema_validator.py")), str(CPU_SECONDS)]
    validator = subprocess.run(command, input=pair.encode(), capture_output=True, start_new_session=True)
    if validator.returncode:
        return f"the schema cannot be applied to it, or takes over {CPU_SECONDS} s."
    found: str | None = json.loads(validator.stdout)
    return found


def _instruction(turn: Turn) -> str:
    schema = jsontext.dumps(turn.output_schema)
    return f"Give your final answer as JSON and nothing else, matching this JSON Schema:\n{schema}"
