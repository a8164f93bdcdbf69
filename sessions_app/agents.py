"""What users declare: agents and their tools."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, overload

from sdk_bridge.copilot.config import Provider

from .arguments import Arguments

__all__ = ["Agent", "Provider", "Tool", "ToolContext", "tool"]

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Given to a handler that has a parameter of this type. The model never sees it."""

    session_id: str
    turn_id: str
    call_id: str
    attempt: int
    deadline: datetime
    metadata: dict[str, Any] = field(default_factory=dict)  # what the session was started with
    callback_url: str = field(default="", repr=False)  # for deferred tools; it is a secret

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and for no other call."""
        return self.call_id


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """Made by `@tool`. Calling it calls the function."""

    function: Callable[P, R]
    _: KW_ONLY
    name: str
    description: str
    idempotent: bool
    needs_approval: bool
    deferred: bool
    deadline: timedelta | None
    approval_deadline: timedelta | None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.function, ToolContext)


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
) -> Any:
    """Declare a tool. Its schema comes from the annotations, and its description from the docstring.

    idempotent: the handler may be run again if its worker dies.
    needs_approval: the call waits for a person before the handler starts.
    deferred: the handler only starts a job, and the result is posted to `ToolContext.callback_url`.
    deadline: how long the call may take. Also how long its approval may, unless `approval_deadline` is set.
    """

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        return Tool(
            function,
            name=name or function.__name__,
            description=description or inspect.getdoc(function) or name or function.__name__,
            idempotent=idempotent,
            needs_approval=needs_approval,
            deferred=deferred,
            deadline=deadline,
            approval_deadline=approval_deadline or deadline,
        )

    return declare(function) if function else declare


@dataclass(frozen=True, eq=False)
class Agent:
    """Found when it is a global of an installed app's `agents` module, or of one named in `AGENTS`."""

    name: str
    _: KW_ONLY
    model: str
    instructions: str = "You are a helpful assistant."
    provider: Provider | None = None
    tools: Sequence[Tool[..., Any]] = ()
    builtin_tools: Sequence[str] = ()

    def tool_named(self, name: str) -> Tool[..., Any] | None:
        return next((tool for tool in self.tools if tool.name == name), None)
