"""A function's annotations as a JSON schema for the model, and as a check on what the model sends."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model


class InvalidArguments(ValueError):
    """The message is written for the model."""


class Arguments:
    """Raises if the signature gives no schema. The parameter of type `context_type` is not the model's."""

    def __init__(self, function: Callable[..., Any], context_type: type) -> None:
        hints = get_type_hints(function, include_extras=True)
        self.context_name: str | None = None
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{name}` is a {parameter.kind.description} parameter")
            if name not in hints:
                raise TypeError(f"`{name}` has no annotation")
            if context_type in (hints[name], *get_args(hints[name])):  # also `| None`, and `Annotated`
                self.context_name = name
            else:  # under an alias, since pydantic reserves names such as `schema` and `copy`
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field_{name}"] = (Annotated[hints[name], Field(alias=name)], default)
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.schema = self._model.model_json_schema()

    def parse(self, arguments: Any) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise InvalidArguments("Invalid arguments: expected a JSON object.")
        try:
            parsed = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
            raise InvalidArguments(f"Invalid arguments: {'; '.join(problems)}.") from None
        return {name.removeprefix("field_"): value for name, value in parsed}
