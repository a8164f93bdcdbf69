"""Answers that must have a shape: a remote caller's JSON schema, or else the agent's `output_type`."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from sdk_bridge import jsontext
from sessions_app.agents import Agent
from sessions_app.declarations.arguments import problems_in
from sessions_app.declarations.decimals import with_exact_decimals
from sessions_app.declarations.json_values import to_json_value
from sessions_app.engine.jobs import UserCodeFailed, run_rule
from sessions_app.models import Turn
from sessions_app.redaction import without_secrets

from .json_in_text import MOST_VALUES, json_in, unwrapped

MAX_TRIES = 3
CPU_SECONDS = 5
PROBLEM_CHARACTERS = 2000
SEVERAL = "it has several JSON values, so it is not clear which is the answer."


@dataclass(frozen=True)
class Answer:
    output: Any
    problem: str = ""


@dataclass(frozen=True)
class AnswerFormat:
    schema: Any  # None for prose
    check: Callable[[Any], Answer] = Answer

    @classmethod
    def of(cls, turn: Turn, agent: Agent) -> Self:
        if turn.output_schema:
            return cls(turn.output_schema, partial(_by_schema, turn.output_schema))
        if adapter := agent.output_adapter:
            schema = to_json_value(adapter.json_schema())
            return cls(schema, lambda value: _by_type(adapter, with_exact_decimals(value, schema)))
        return cls(None)

    @property
    def instruction(self) -> str:
        """The text that asks for the format, after the prompt.

        A runtime's own `responseFormat` is gone after a restore.
        """
        if self.schema is None:
            return ""
        schema = jsontext.dumps(self.schema)
        return f"\n\nGive your final answer as JSON and nothing else, matching this JSON Schema:\n{schema}"

    def read(self, text: str) -> Answer:
        """Find and validate the answer in a model's final text. One with a problem keeps that text as its output."""
        if self.schema is None:
            return Answer(text)
        if not (values := json_in(text, self.schema)):
            return Answer(text, "it is not JSON.")
        if len(values) > MOST_VALUES:
            return Answer(text, SEVERAL)
        answers = list(map(self._check_or_unwrap, values))
        if not (right := [at for at, answer in enumerate(answers) if not answer.problem]):
            return Answer(text, answers[-1].problem)
        # A value of the same kind after the right one may be the real answer, and the right one only an example.
        if any(type(value) is type(values[right[0]]) for value in values[right[0] + 1 :]) or len(right) > 1:
            return Answer(text, SEVERAL)
        return answers[right[0]]

    def _check_or_unwrap(self, value: Any) -> Answer:
        answer = self.check(value)
        if answer.problem and (inner := unwrapped(value, self.schema)) is not value:
            return found if not (found := self.check(inner)).problem else answer
        return answer

    def correction(self, answer: Answer) -> str:
        return f"That answer cannot be used: {answer.problem}{self.instruction}"


def _by_schema(schema: Any, value: Any) -> Answer:
    command = [sys.executable, "-P", str(Path(__file__).with_name("schema_validator.py")), str(CPU_SECONDS)]
    pair = jsontext.dumps([schema, value]).encode()
    validator = subprocess.run(command, input=pair, capture_output=True, start_new_session=True)
    if validator.returncode:
        return Answer(value, f"the schema cannot be applied to it, or takes over {CPU_SECONDS} s.")
    return Answer(value, json.loads(validator.stdout) or "")


def _by_type(adapter: TypeAdapter[Any], value: Any) -> Answer:
    try:
        return Answer(run_rule(partial(_validated, adapter, value)))
    except UserCodeFailed as failure:
        problem = problems_in(failure.error) if isinstance(failure.error, ValidationError) else str(failure)
        return Answer(value, without_secrets(problem)[:PROBLEM_CHARACTERS].rstrip(".") + ".")


def _validated(adapter: TypeAdapter[Any], value: Any) -> Any:
    """Validate a value, and return the parsed value's own JSON, with its defaults and conversions.

    If `turn.parsed` would not get the same value back from that, the value is returned as it came.
    """
    parsed = adapter.validate_json(jsontext.dumps_well_formed(value))
    with suppress(Exception):
        if adapter.validate_json(clean := adapter.dump_json(parsed, by_alias=True, warnings=False)) == parsed:
            return jsontext.loads_bounded(clean.decode())
    return value
