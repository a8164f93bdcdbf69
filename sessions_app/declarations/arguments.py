"""A callable's annotations as a JSON schema for the model, and as a check on what the model sends."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import extend
from pydantic import ConfigDict, Field, ValidationError, create_model
from referencing import Registry

from sdk_bridge import jsontext

from .decimals import with_exact_decimals
from .json_values import to_json_value

PREFIX = "field_"  # pydantic reserves names such as `schema` and `copy`, so each parameter's name is only an alias
# A validator that leaves three keywords to the tool, whose regular expressions and decimals are not jsonschema's.
# A pattern can also be very slow.
TypesOnly = extend(Draft202012Validator, dict.fromkeys(["pattern", "patternProperties", "multipleOf"]))  # type: ignore[no-untyped-call]


class InvalidArguments(ValueError):
    """The arguments of a tool call are not valid. The message is written for the model."""


class Arguments:
    """The JSON schema and the validator of a function's parameters.

    The constructor raises if the signature gives no schema. A parameter of type `context_type` is hidden from the
    model.
    """

    def __init__(self, function: Callable[..., Any], context_type: type) -> None:
        self.context_name: str | None = None
        self._positional: list[str] = []
        fields: dict[str, Any] = {}
        for parameter in _parameters(function):
            hint = _resolved(parameter, function)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(parameter.name)
            if context_type in (hint, *get_args(hint)):  # also `| None`, and `Annotated`
                self.context_name = parameter.name
            else:
                fields[PREFIX + parameter.name] = _field(parameter, hint)
        self.model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.schema = to_json_value(self.model.model_json_schema())

    def parse(self, arguments: Any) -> dict[str, Any]:
        """Validate the model's arguments, and return them by parameter name.

        They are validated as JSON, in which even a strict type takes a date as text.
        """
        if not isinstance(arguments, dict):
            raise InvalidArguments("Invalid arguments: expected a JSON object.")
        try:
            exact = with_exact_decimals(arguments, self.schema)
            parsed = self.model.model_validate_json(jsontext.dumps_well_formed(exact))
        except ValidationError as error:
            raise InvalidArguments(f"Invalid arguments: {problems_in(error)}.") from None
        return {name.removeprefix(PREFIX): value for name, value in parsed}

    def call(self, function: Callable[..., Any], arguments: Any, context: object) -> Any:
        values = self.parse(arguments) | ({self.context_name: context} if self.context_name else {})
        return function(*[values.pop(name) for name in self._positional], **values)

    def wrong_types(self, arguments: Any) -> str:
        """Describe how arguments violate the schema, with no conversion of types. Empty if they do not."""
        validator = TypesOnly(self.schema, registry=Registry())  # so a `$ref` fetches nothing
        if error := best_match(validator.iter_errors(jsontext.loads_as_floats(jsontext.dumps(arguments)))):
            place = ".".join(map(str, error.absolute_path))
            return f"Invalid arguments: {place}{': ' * bool(place)}{error.message}."
        return ""


class SchemaArguments(Arguments):
    """The arguments of a tool that has a JSON schema and no signature.

    Its handler gets the plain arguments, and the context.
    """

    context_name = "context"

    def __init__(self, schema: dict[str, Any] | None) -> None:
        self.schema = {"type": "object", "properties": {}, **(schema or {})}

    def parse(self, arguments: Any) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise InvalidArguments("Invalid arguments: expected a JSON object.")
        return dict(jsontext.loads_as_floats(jsontext.dumps_well_formed(arguments)))

    def call(self, function: Callable[..., Any], arguments: Any, context: object) -> Any:
        return function(self.parse(arguments), context)

    def wrong_types(self, arguments: Any) -> str:
        """Describe how arguments violate the schema, or return "" if the schema cannot be used.

        It comes from outside, and may be broken. With `patternProperties`, valid properties would count as extra.
        """
        with suppress(Exception):
            return "" if "patternProperties" in jsontext.dumps(self.schema) else super().wrong_types(arguments)
        return ""


class CheckedSchemaArguments(SchemaArguments):
    """Arguments that are checked against the schema when they are parsed, for a tool that runs elsewhere.

    Nobody is then asked to approve a call that cannot run.
    """

    def parse(self, arguments: Any) -> dict[str, Any]:
        if problem := self.wrong_types(arguments):
            raise InvalidArguments(problem)
        return super().parse(arguments)


def problems_in(error: ValidationError) -> str:
    places = ((".".join(map(str, problem["loc"])), problem["msg"]) for problem in error.errors())
    return "; ".join(f"{place}: {message}" if place else message for place, message in places)


def innermost(function: Callable[..., Any]) -> Any:
    """Return the function, class or callable object inside any decorators and `partial`."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a function's parameters, except those that a `partial` has bound by name.

    The model must neither see the values of those nor replace them.
    """
    bound: set[str] = set()
    if isinstance(outer := _undecorated(function), partial):
        function = partial(outer.func, *outer.args, **outer.keywords)  # `update_wrapper` would hide what is bound
    while isinstance(outer, partial):
        bound, outer = bound | outer.keywords.keys(), _undecorated(outer.func)
    if sys.version_info >= (3, 14):  # it would evaluate the return type too
        from annotationlib import Format

        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    return [parameter for parameter in signature.parameters.values() if parameter.name not in bound]


def _undecorated(function: Callable[..., Any]) -> Any:
    return inspect.unwrap(function, stop=lambda each: isinstance(each, partial))


def _resolved(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Evaluate one parameter's annotation, or raise `TypeError` if the parameter cannot be in a schema.

    The other annotations are left alone, since the return type may be imported only for type checkers.
    """
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"`{parameter.name}` is a {parameter.kind.description} parameter")
    if parameter.annotation is parameter.empty:
        raise TypeError(f"`{parameter.name}` has no annotation")
    source = innermost(function)
    names = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
    type_parameters = {each.__name__: each for each in getattr(source, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, names, type_parameters, include_extras=True)["hint"]


def _field(parameter: inspect.Parameter, hint: Any) -> Any:
    """Return a parameter's pydantic field. Its alias comes first, so that the user's own `Field` overrides it."""
    base, *metadata = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    annotation = Annotated[base, Field(alias=parameter.name), *metadata]  # type: ignore[valid-type]
    return annotation if parameter.default is parameter.empty else (annotation, parameter.default)
