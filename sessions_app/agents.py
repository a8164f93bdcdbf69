"""What users declare: agents and their tools."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

from django.utils.functional import Promise
from pydantic import Field

from sdk_bridge import jsontext
from sdk_bridge.copilot.config import Provider
from sdk_bridge.remote import RemoteClient
from sdk_bridge.remote_protocols import PROTOCOLS

from .arguments import Arguments, innermost
from .tool_sources import ToolDescription, ToolSource

__all__ = [
    "Agent",
    "ApprovalRequest",
    "CopilotServer",
    "Deny",
    "Provider",
    "RemoteAgent",
    "Tool",
    "ToolContext",
    "tool",
]

P = ParamSpec("P")
R = TypeVar("R")
REMOTE_URL = re.compile(r"https?://[^/\s?#@]+(/[^\s?#]*)?")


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
class Tool(ToolSource, Generic[P, R]):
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

    def describe(self) -> Iterator[ToolDescription]:
        yield ToolDescription(
            name=self.name,
            description=str(self.description),
            arguments=self.arguments,
            kind="deferred" if self.deferred else "tool",
            handler=self.function,
            idempotent=self.idempotent,
            needs_approval=self.needs_approval,
            needs_public_url=self.deferred,
            time_limit=self.deadline,
            approval_time_limit=self.approval_deadline,
        )

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from _common_faults(self, "idempotent", "needs_approval", "deferred")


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
        )

    return declare if function is None else declare(function)


def _name_of(function: Callable[..., Any]) -> str:
    inner = innermost(function)
    return str(getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__))


def _docstring_of(function: Callable[..., Any]) -> str | None:
    """Of a `partial`, that of its function. Of an object, that of its `__call__`, or else of its class."""
    if function.__doc__ == partial.__doc__:  # also under a decorator, which copies it
        function = innermost(function)
    call = type(function).__call__
    return (inspect.isfunction(call) and call.__doc__ and inspect.getdoc(call)) or inspect.getdoc(function)


def _common_faults(source: "Tool[..., Any] | RemoteAgent", *switches: str) -> Iterator[tuple[str, str]]:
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


def _delegate(
    message: Annotated[str, Field(min_length=1, description="The whole task. The agent sees nothing else.")],
    outputSchema: Annotated[
        dict[str, Any] | None, Field(description="A JSON Schema for the answer. Leave it out for prose.")
    ] = None,
) -> None:
    """A remote agent's signature, as the model sees it."""


@dataclass(frozen=True, eq=False)
class RemoteAgent(ToolSource):
    """An agent in another deployment, used as a tool. For a Layover agent, `url` ends in `/agents/<name>`.

    output_schema: applies when the model gives none, or an empty one.
    callbacks: with False, the result is only ever fetched by polling.
    """

    name: str
    _: KW_ONLY
    description: str
    url: str
    protocol: str = "eve"
    token: str = field(default="", repr=False)
    basic_auth: tuple[str, str] | None = field(default=None, repr=False)
    output_schema: dict[str, Any] | None = None
    callbacks: bool = True
    needs_approval: bool = False
    deadline: timedelta | None = None
    approval_deadline: timedelta | None = None

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(_delegate, ToolContext)

    def client(self) -> RemoteClient:
        return PROTOCOLS[self.protocol].client(self.url, token=self.token, basic_auth=self.basic_auth)

    def describe(self) -> Iterator[ToolDescription]:
        yield ToolDescription(
            name=self.name,
            description=str(self.description),
            arguments=self.arguments,
            kind="remote",
            needs_approval=self.needs_approval,
            needs_public_url=self.callbacks,
            time_limit=self.deadline,
            approval_time_limit=self.approval_deadline,
        )

    def secrets(self) -> Iterator[str]:
        yield self.basic_auth[1] if self.basic_auth else self.token

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from _common_faults(self, "callbacks", "needs_approval")
        pair = self.basic_auth if self.basic_auth is not None else ("", "")
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(each, str) for each in pair)
        if not (is_pair and isinstance(self.token or "", str)):
            yield f"The credentials of {self.name} cannot be sent.", "`token` is text, and `basic_auth` two texts."
        try:
            jsontext.dumps(dict(self.output_schema or {}))
        except (TypeError, ValueError):
            remedy = "Give a JSON Schema as a dict, such as a pydantic model's `model_json_schema()`."
            yield f"The output_schema of {self.name} is not JSON.", remedy
        if not (isinstance(self.url, str) and REMOTE_URL.fullmatch(self.url)):
            remedy = "Use an http or https URL with no query. Credentials go in `token` or `basic_auth`."
            yield f"The URL of {self.name} cannot be used.", remedy
        if self.protocol not in PROTOCOLS:
            yield f"{self.name} has the unknown protocol {self.protocol!r}.", f"Choose from: {', '.join(PROTOCOLS)}."


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """What an approval rule decides on. A declared tool's arguments are as its handler would get them."""

    name: str
    arguments: Any
    session_id: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Deny:
    """A rule's denial, with a reason that the model reads."""

    reason: str = ""


Ruling = bool | Deny | None


class Declaration:
    """What a session's `agent` names: an agent, or a server."""

    name: str
    tools: Sequence[ToolSource]
    approval_rule: Callable[[ApprovalRequest], Ruling | Awaitable[Ruling]] | None = None

    def described_tools(self) -> list[ToolDescription]:
        return [tool for source in self.tools for tool in source.describe()]

    def described_tool(self, name: str) -> ToolDescription | None:
        return next((tool for tool in self.described_tools() if tool.name == name), None)

    def tool_named(self, name: str) -> ToolSource | None:
        """As it was declared."""
        return next((source for source in self.tools if source.name == name), None)


@dataclass(frozen=True, eq=False)
class Agent(Declaration):
    """Found when it is a global of an installed app's `agents` module, or of one named in `AGENTS`.

    approval_rule: returns True to approve, False or `Deny` to deny, or None to ask a person.
    serve_remote: other agents may delegate to this one.
    """

    name: str
    _: KW_ONLY
    model: str
    instructions: str = "You are a helpful assistant."
    provider: Provider | None = None
    tools: Sequence[ToolSource] = ()
    builtin_tools: Sequence[str] = ()
    approval_rule: Callable[[ApprovalRequest], Ruling | Awaitable[Ruling]] | None = None
    serve_remote: bool = False


@dataclass(frozen=True, eq=False)
class CopilotServer(Declaration):
    """A `copilot --headless --port N` whose sessions other programs own. It is found as an agent is.

    token: the server's COPILOT_CONNECTION_TOKEN.
    steer: operators may decide permissions, send prompts and abort turns, and workers run `tools`.
    tools: those that the owner declares without a handler.
    """

    name: str
    _: KW_ONLY
    address: str
    token: str = field(default="", repr=False)
    steer: bool = False
    tools: Sequence[ToolSource] = ()
