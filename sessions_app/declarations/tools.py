"""A user's function as a tool."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, Generic, Literal, ParamSpec, TypeVar, cast, overload

from django.utils.functional import Promise

from .arguments import Arguments, SchemaArguments, innermost
from .sdk_tools import SDKHandler, is_sdk_tool
from .tool_sources import APPROVERS, ToolDescription, ToolSource

P = ParamSpec("P")
R = TypeVar("R")
Approver = Literal["staff", "owner"]
IsResult = Callable[[Any], bool | Awaitable[bool]]


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """The details of the current call, for a handler that has a parameter of this type. The model never sees it."""

    session_id: str
    turn_id: str
    call_id: str
    attempt: int
    deadline: datetime
    metadata: dict[str, Any] = field(default_factory=dict)  # what the session was started with
    owner_id: Any = None  # the id of the user who owns the session
    callback_url: str = field(default="", repr=False)  # for deferred tools; it is a secret

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every attempt at this call, and differs for any other call."""
        return self.call_id


@dataclass(frozen=True, eq=False)
class Tool(ToolSource, Generic[P, R]):
    """A function that `@tool` has declared as a tool. Calling it calls the function."""

    function: Callable[P, R]
    _: KW_ONLY
    name: str
    description: str
    idempotent: bool
    needs_approval: bool
    deferred: bool
    deadline: timedelta | None
    approval_deadline: timedelta | None
    approver: Approver = "staff"
    shown: bool = False
    is_result: IsResult | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def arguments(self) -> Arguments:
        if isinstance(self.function, SDKHandler):
            return SchemaArguments(self.function.tool.parameters)
        return Arguments(self.function, ToolContext)

    def describe(self) -> Iterator[ToolDescription]:
        yield ToolDescription(
            name=self.name,
            description=str(self.description),
            arguments=self.arguments,
            kind="deferred" if self.deferred else "tool",
            handler=self.function,
            idempotent=self.idempotent,
            needs_approval=self.needs_approval,
            approver=self.approver,
            shown=self.shown,
            is_result=self.is_result,
            needs_public_url=self.deferred,
            time_limit=self.deadline,
            approval_time_limit=self.approval_deadline,
        )

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from common_faults(self, "idempotent", "needs_approval", "deferred", "shown")
        yield from approver_faults(self)
        if self.is_result is not None and not callable(self.is_result):
            yield f"`is_result` of {self.name} is no function.", "It gets a webhook's body, and returns True or False."
        elif self.is_result and not self.deferred:
            yield f"{self.name} has `is_result`, and no webhook to judge.", "Give it `deferred=True`."
        if isinstance(self.function, SDKHandler):
            yield from self.function.faults()
            if self.deferred:
                yield f"{self.name} is from `define_tool`, so it gets no callback URL.", "Write it with @tool."


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(
    *,
    name: str = "",
    description: str = "",
    idempotent: bool = False,
    needs_approval: bool = False,
    deferred: bool = False,
    deadline: timedelta | None = None,
    approval_deadline: timedelta | None = None,
    approver: Approver = "staff",
    shown: bool = False,
    is_result: IsResult | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...


def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    idempotent: bool = False,
    needs_approval: bool = False,
    deferred: bool = False,
    deadline: timedelta | None = None,
    approval_deadline: timedelta | None = None,
    approver: Approver = "staff",
    shown: bool = False,
    is_result: IsResult | None = None,
) -> Any:
    """Declare a tool. Its schema comes from the annotations, and its description from the docstring.

    idempotent: the handler may be run again if its worker dies.
    needs_approval: the call waits for a person before the handler starts.
    approver: with "owner", the session's owner may decide that approval, as staff may.
    deferred: the handler only starts a job, and the result is posted to `ToolContext.callback_url`.
    is_result: gets each body that is posted to `/result`, and says whether it ends the wait. Others are progress.
    shown: the session's owner sees its arguments and its result, and not only its name.
    deadline: how long the call may take. Also how long its approval may, unless `approval_deadline` is set.
    """

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        if is_sdk_tool(sdk_tool := cast(Any, function)):
            function = cast(Any, SDKHandler(sdk_tool))
        if not callable(function):
            raise TypeError(f"`tool` takes a function, not {function!r}. Options go by name, as in @tool(name=...).")
        tool_name = name or _name_of(function)
        is_described = isinstance(description, Promise) or description  # a lazy text cannot be read at import
        return Tool(
            function,
            name=tool_name,
            description=description if is_described else _docstring_of(function) or tool_name,
            idempotent=idempotent,
            needs_approval=needs_approval,
            deferred=deferred,
            deadline=deadline,
            approval_deadline=approval_deadline,
            approver=approver,
            shown=shown,
            is_result=is_result,
        )

    return declare if function is None else declare(function)


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, SDKHandler):
        return str(function.tool.name)
    inner = innermost(function)
    return str(getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))


def _docstring_of(function: Callable[..., Any]) -> str | None:
    """Return the docstring that describes a tool to the model.

    For a `partial`, it is that of its function. For an object, it is that of its `__call__`, or else of its class.
    """
    if isinstance(function, SDKHandler):
        return str(function.tool.description)
    if function.__doc__ == partial.__doc__:  # also under a decorator, which copies it
        function = innermost(function)
    call = type(function).__call__
    return (inspect.isfunction(call) and call.__doc__ and inspect.getdoc(call)) or inspect.getdoc(function)


def approver_faults(source: Any) -> Iterator[tuple[str, str]]:
    if source.approver not in APPROVERS:
        yield f"{source.name} has the unknown approver {source.approver!r}.", f"Choose from: {', '.join(APPROVERS)}."
    elif source.approver == "owner" and not source.needs_approval:
        yield f"{source.name} has an `approver`, and would run without asking them.", "Give it `needs_approval`."


def common_faults(source: Any, *switches: str) -> Iterator[tuple[str, str]]:
    if not isinstance(source.description, str | Promise):
        yield f"The description of {source.name} is a {type(source.description).__name__}.", "Give it as text."
    for name in switches:
        if callable(value := getattr(source, name)) or (
            isinstance(value, str) and value.lower() in ("false", "no", "off", "0")
        ):
            pointer = " To decide for each call, give the agent an `approval_rule`." * (name == "needs_approval")
            yield (
                f"`{name}` of {source.name} is {value!r}, which would always count as true.",
                f"Use True or False.{pointer}",
            )
