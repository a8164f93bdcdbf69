"""The declarations of an agent and of a watched server, and the values that their functions take and return."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sdk_bridge.copilot.config import Provider
from sessions_app.conf import project_folder

from .arguments import Arguments
from .remote_agents import Task
from .sandbox import Sandbox
from .sdk_tools import is_sdk_tool
from .tool_sources import ToolDescription, ToolSource
from .tools import ToolContext, common_faults, tool

HOOKS = ("on_finished", "on_waiting")
# The tools with which the model looks after a command that was approved and is still running.
SHELL_COMPANIONS = ("read_bash", "stop_bash")
SKILL_TOOL = "skill"


def _hand_over(message: Task) -> None:
    """Define by its signature the arguments with which a parent's model calls an agent. It is never called."""


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """The request that an approval rule decides. A declared tool's arguments are as its handler would get them."""

    name: str
    arguments: Any
    session_id: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Deny:
    """A rule's denial, with a reason that the model reads."""

    reason: str = ""


Ruling = bool | Deny | None


class Refuse(Exception):
    """The exception with which `configure` fails a turn. The session's owner may read its words."""

    def __init__(self, words: object = "The agent refuses this turn.") -> None:
        self.words = str(words)  # now, since a lazy text follows the language that is active
        super().__init__(self.words)


class Declaration:
    """The base class of `Agent` and `CopilotServer`, the two things that a session's `agent` can name."""

    name: str
    tools: Sequence[Any]
    approval_rule: Callable[[ApprovalRequest], Ruling | Awaitable[Ruling]] | None = None
    on_finished: Callable[[Any], object] | None = None
    on_waiting: Callable[[Any], object] | None = None
    configure: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tools, list | tuple) and any(map(is_sdk_tool, self.tools)):
            object.__setattr__(self, "tools", [tool(each) if is_sdk_tool(each) else each for each in self.tools])

    def secrets_in_use(self) -> Iterator[str]:
        for source in self.tools:
            yield from source.secrets() if isinstance(source, ToolSource) else ()  # a system check reports the rest

    def described_tools(self) -> list[ToolDescription]:
        return [tool for source in self.tools for tool in source.describe()]

    def described_tool(self, name: str) -> ToolDescription | None:
        return next((tool for tool in self.described_tools() if tool.name == name), None)

    def tool_named(self, name: str) -> ToolSource | None:
        """Return the source with this name among `tools`, as it was declared."""
        return next((source for source in self.tools if source.name == name), None)


@dataclass(frozen=True, eq=False)
class Agent(Declaration, ToolSource):
    """An agent: a model with its instructions and tools.

    Layover finds it if it is a global of an installed app's `agents` module, or of a module named in `AGENTS`.

    Among another agent's `tools` it is found too, and each call of it runs as a child session.

    approval_rule: returns True to approve, False or `Deny` to deny, or None to ask a person.
    serve_remote: other agents may delegate to this one.
    description, deadline: as a tool, what it is for and how long a call of it may take.
    on_finished, on_waiting: get a turn that has ended, and a call that has begun to wait. Each runs at least once.
    configure: gets this agent and a session before each piece of work, and returns the agent to use for it.
    output_type: any type that pydantic takes. The answer is validated, and `turn.parsed` is its value.
    serve_owners: users may start sessions of their own. A function gets the user, and returns their metadata or False.
    serve_chat: signed-in users may chat with it over AG-UI.
    chat_tools: the names of the tools that their front end may declare, or True for any.
    working_folder: gets the session, and returns the folder in which its built-in tools work.
    sandbox: what its built-in tools may reach beyond that folder. With False, commands are not confined.
    skills: folders that hold skills, each in a subfolder with a `SKILL.md`.
    repo_instructions: the model also gets the folder's `AGENTS.md`, and Copilot's instruction files.
    shown: as a tool, the session's owner sees its task and its answer.
    """

    name: str
    _: KW_ONLY
    model: str
    instructions: str = "You are a helpful assistant."
    provider: Provider | None = None
    tools: Sequence[Any] = ()  # each a `ToolSource`, or one of the official SDK's tools
    builtin_tools: Sequence[str] = ()
    approval_rule: Callable[[ApprovalRequest], Ruling | Awaitable[Ruling]] | None = None
    serve_remote: bool = False
    description: str = ""
    deadline: timedelta | None = None
    on_finished: Callable[[Any], object] | None = None
    on_waiting: Callable[[Any], object] | None = None
    configure: Callable[["Agent", Any], "Agent | Awaitable[Agent]"] | None = None
    output_type: Any = None
    serve_owners: bool | Callable[[Any], bool | dict[str, Any] | None] = False
    serve_chat: bool = False
    chat_tools: bool | Sequence[str] = False
    working_folder: Callable[[Any], str | PathLike[str] | Awaitable[str | PathLike[str]]] | None = None
    sandbox: Sandbox | bool = True
    skills: Sequence[str | PathLike[str]] = ()
    repo_instructions: bool = False
    shown: bool = False

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(_hand_over, ToolContext)

    @cached_property
    def output_adapter(self) -> TypeAdapter[Any] | None:
        """The pydantic adapter of `output_type`, or None if the agent answers in prose."""
        return None if self.output_type in (None, str) else TypeAdapter(self.output_type)

    @property
    def runtime_tools(self) -> tuple[str, ...]:
        """The names of the agent's built-in tools, with those that come with `bash` and with skills."""
        companions = SHELL_COMPANIONS if "bash" in self.builtin_tools else ()
        return (*self.builtin_tools, *companions, *([SKILL_TOOL] if self.skills else []))

    @property
    def confines_commands(self) -> bool:
        return "bash" in self.builtin_tools and self.sandbox is not False

    @property
    def opened(self) -> Sandbox:
        """The `Sandbox` that says what the built-in tools may reach beyond their folder. By default it is empty."""
        return self.sandbox if isinstance(self.sandbox, Sandbox) else Sandbox()

    def skill_folders(self) -> list[Path]:
        """Return its `skills` as absolute paths. A relative one starts at `BASE_DIR`, or else the current folder."""
        return [(project_folder() / folder).resolve() for folder in self.skills]

    def secrets_in_use(self) -> Iterator[str]:
        yield from self.provider.secrets() if isinstance(self.provider, Provider) else ()
        yield from super().secrets_in_use()

    def describe(self) -> Iterator[ToolDescription]:
        yield ToolDescription(
            name=self.name,
            description=str(self.description),
            arguments=self.arguments,
            kind="agent",
            shown=self.shown,
            time_limit=self.deadline,
        )

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from common_faults(self, "shown")
        if self.description == "":
            yield f"The agent {self.name} is a tool here, and has no description.", "Say what it is for."


@dataclass(frozen=True, eq=False)
class CopilotServer(Declaration):
    """A `copilot --headless --port N` server whose sessions client programs run. It is found as an agent is.

    token: the server's COPILOT_CONNECTION_TOKEN.
    steer: operators may decide permissions, send prompts and abort turns, and workers run `tools`.
    tools: those that the client program declares without a handler.
    """

    name: str
    _: KW_ONLY
    address: str
    token: str = field(default="", repr=False)
    steer: bool = False
    tools: Sequence[Any] = ()  # each a `ToolSource`, or one of the official SDK's tools

    def secrets_in_use(self) -> Iterator[str]:
        yield self.token
        yield from super().secrets_in_use()
