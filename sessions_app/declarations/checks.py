"""The checks of one agent or server, whether it is declared or comes from `configure`."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter
from os import PathLike
from types import NoneType
from typing import Any

import httpx
from django.core import checks
from pydantic import TypeAdapter, ValidationError

from sdk_bridge import jsontext
from sdk_bridge.copilot.config import Provider
from sdk_bridge.copilot.watch.link import host_and_port
from sdk_bridge.providers.endpoint import Endpoint
from sessions_app.conf import options

from . import registry
from .agent import HOOKS, Agent, CopilotServer, Declaration
from .mcp_servers import MCPServer
from .sandbox import Sandbox
from .tool_sources import RUNS_HANDLER, ToolDescription, ToolSource

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SHORTEST_TOKEN = 12
HTTP_URL = re.compile("https?://", re.IGNORECASE)
# The runtime's other tools either run without asking, or wait in ways that it cannot restore.
BUILTIN_TOOLS = ("bash", "create", "edit", "glob", "grep", "view", "web_fetch")
NO_PUBLIC_URL = "layover.W001"
TOO_MANY_TOOLS = (
    "Name the ones that it needs in an MCPServer's `tools`, or move some to a sub-agent. "
    'At OpenAI and Azure, wire_api="responses" takes more.'
)
AGENT_FIELDS: dict[str, tuple[Any, str]] = {
    "model": (str, "text"),
    "instructions": (str, "text"),
    "provider": (Provider | None, "a Provider"),
    "tools": (list | tuple, "a list"),
    "builtin_tools": (list | tuple, "a list"),
    **dict.fromkeys(["approval_rule", "configure", "working_folder", *HOOKS], ((Callable, NoneType), "a function")),
    "sandbox": (Sandbox | bool, "a Sandbox, or False"),
    "skills": (list | tuple, "a list"),
    "repo_instructions": (bool, "True or False"),
    "serve_chat": (bool, "True or False"),
    "chat_tools": (bool | list | tuple, "True, False or a list of names"),
    "serve_owners": ((Callable, bool), "True, False or a function"),
}
PARAMETERS = {  # of an agent's functions
    "on_finished": ["a turn"],
    "on_waiting": ["a call"],
    "configure": ["the agent", "a session"],
    "working_folder": ["a session"],
    "serve_owners": ["a user"],
    "opened.env": ["a session"],
}
PROVIDER = TypeAdapter(Provider)
SERVER_FIELDS: dict[str, tuple[Any, str]] = {
    "address": (str, "text"),
    "token": (str, "text"),
    "steer": (bool, "True or False"),
    "tools": (list | tuple, "a list"),
}


def check_agent(agent: Agent) -> Iterator[checks.CheckMessage]:
    where = f"agent {agent.name}"
    if faults := list(_wrong_fields(agent)):
        yield from (checks.Error(fault, "Mend its declaration.", where, id="layover.E013") for fault in faults)
        return
    yield from _check_tools(agent, agent.builtin_tools, where)
    yield from _check_functions(agent, where)
    if not (agent.provider or agent.configure or options().GITHUB_TOKEN or may_inherit_provider(agent)):
        hint = "Give it a `provider`, or set COPILOT_GITHUB_TOKEN for the workers."
        yield checks.Warning("It has no way to reach a model.", hint, where, id="layover.W002")


def may_inherit_provider(agent: Agent) -> bool:
    """Whether the agent has a `configure`, or is declared below an agent that has one."""
    return agent in registry.with_sub_agents(each for each in registry.declared() if each.configure)


def _check_functions(agent: Agent, where: str) -> Iterator[checks.CheckMessage]:
    for path, parameters in PARAMETERS.items():
        name = path.rpartition(".")[2]
        try:
            if callable(function := attrgetter(path)(agent)):
                inspect.signature(function).bind(*parameters)
        except TypeError as error:
            count = "one argument" if len(parameters) == 1 else "two arguments"
            fault, hint = f"`{name}` cannot be called with {count}: {error}.", f"It takes {' and '.join(parameters)}."
            yield checks.Error(fault, hint, where, id="layover.E013")
        except ValueError:  # some of Python's own functions have no signature
            pass


def check_server(server: CopilotServer) -> Iterator[checks.CheckMessage]:
    where = f"server {server.name}"
    if faults := list(_wrong_server_fields(server)):
        yield from (checks.Error(fault, "Mend its declaration.", where, id="layover.E013") for fault in faults)
        return
    yield from _check_tools(server, (), where)
    if 0 < len(server.token.strip()) < SHORTEST_TOKEN:
        fault = "Its token is short enough to guess."
        yield checks.Warning(fault, f"Use {SHORTEST_TOKEN} characters or more.", where, id="layover.W007")


def _wrong_server_fields(server: CopilotServer) -> Iterator[str]:
    yield from _wrong_types(server, SERVER_FIELDS)
    try:
        host_and_port(server.address)
    except ValueError as error:
        yield f"Its `address` cannot be used. {error}"
    if isinstance(server.tools, list | tuple) and any(isinstance(each, MCPServer) for each in server.tools):
        yield "An MCPServer cannot be among its `tools`, which are those that its client programs declare."
    if server.tools and server.steer is False:
        yield "It has `tools`, which are run only with steer=True."


def _check_tools(agent: Declaration, builtin_tools: Sequence[str], where: str) -> Iterator[checks.CheckMessage]:
    tools: list[ToolDescription] = []
    for source in agent.tools:
        described, messages = check_source(source, where)
        tools += described
        yield from messages
    yield from check_names("tool", [*(tool.name for tool in tools), *builtin_tools], where)
    yield from check_names("MCP server", [each.name for each in agent.tools if isinstance(each, MCPServer)], where)
    if isinstance(agent, Agent):
        yield from _check_number_of_tools(agent, len(tools), where)
    for tool in tools:
        yield from _check_kind(tool, where)
        yield from _check_time_limits(tool, where)
    for name in sorted(set(builtin_tools) - set(BUILTIN_TOOLS)):
        hint = f"Choose from {', '.join(BUILTIN_TOOLS)}."
        yield checks.Error(f"{name!r} cannot be among its `builtin_tools`.", hint, where, id="layover.E008")
    if any(tool.needs_public_url for tool in tools) and not options().PUBLIC_URL:
        yield checks.Warning(
            "Its tools hand out callback URLs, so no worker starts without a public URL.",
            "Set LAYOVER_PUBLIC_URL, or LAYOVER['PUBLIC_URL'] in a host project. "
            "Only `layover serve` can do without: it uses its own address.",
            where,
            id=NO_PUBLIC_URL,
        )


def _check_number_of_tools(agent: Agent, described: int, where: str) -> Iterator[checks.CheckMessage]:
    """Warn if an agent has more tools than its provider takes.

    Only those count that are known without asking an MCP server. `doctor` asks, and counts them all.
    """
    named = (each.tools for each in agent.tools if isinstance(each, MCPServer) and not any(each.faults()))
    count = described + len(agent.runtime_tools) + sum(len(tools or ()) for tools in named)
    if agent.provider and (limit := Endpoint(agent.provider, agent.model).most_tools) and count > limit:
        fault = f"It has {count} tools, and its provider takes {limit}, so the last {count - limit} are left out."
        yield checks.Warning(fault, TOO_MANY_TOOLS, where, id="layover.W013")


def _wrong_fields(agent: Agent) -> Iterator[str]:
    """Describe each of an agent's fields that has a wrong type or value.

    The runtime accepts most of these silently, and then fails later or does something else.
    """
    yield from _wrong_types(agent, AGENT_FIELDS)
    if isinstance(agent.provider, Provider):
        yield from _wrong_provider_fields(agent.provider)
    if isinstance(agent.sandbox, Sandbox):
        yield from agent.sandbox.faults()
    if isinstance(agent.skills, list | tuple) and not all(isinstance(each, str | PathLike) for each in agent.skills):
        yield "Its `skills` must be paths of folders."
    if inspect.iscoroutinefunction(agent.serve_owners):
        yield "`serve_owners` must be a plain function, not an `async def`."


def check_output_type(agent: Agent) -> Iterator[checks.CheckMessage]:
    try:
        if agent.output_adapter:
            agent.output_adapter.json_schema()
    except Exception as error:
        fault, hint = (
            f"Its `output_type` gives no schema: {str(error).splitlines()[0]}",
            "Use a type that pydantic takes.",
        )
        yield checks.Error(fault, hint, f"agent {agent.name}", id="layover.E006")


def _wrong_types(declaration: Declaration, fields: dict[str, tuple[Any, str]]) -> Iterator[str]:
    for name, (kind, in_words) in fields.items():
        if not isinstance(value := getattr(declaration, name), kind):
            yield f"`{name}` must be {in_words}, not {type(value).__name__}."


def _wrong_provider_fields(provider: Provider) -> Iterator[str]:
    try:
        PROVIDER.validate_python(vars(provider))
    except ValidationError as error:
        first_of_each = {each["loc"][0]: each["msg"] for each in reversed(error.errors())}
        yield from (f"Its provider's `{name}`: {message}." for name, message in first_of_each.items())
        return
    if not HTTP_URL.match(provider.base_url):
        yield "Its provider's `base_url` must begin with http:// or https://."
    try:
        httpx.URL(provider.base_url)
    except httpx.InvalidURL as error:
        yield f"Its provider's `base_url`: {error}."
    try:
        jsontext.dumps(dict(provider.body))
    except TypeError as error:
        yield f"Its provider's `body`: {error}."
    if provider.max_prompt_tokens is not None and int(provider.max_prompt_tokens) < 0:
        yield "Its provider's `max_prompt_tokens` cannot be negative."
    for model, prices in provider.prices.items():
        if not {"input", "output"} <= prices.keys() or not all(0 <= float(each) < math.inf for each in prices.values()):
            yield f"Its provider's `prices` for {model} need an `input` and an `output`, and none may be negative."
    if inspect.iscoroutinefunction(provider.api_key):
        yield "Its provider's `api_key` must be a plain function, not an `async def`."
    yield from (
        f"Its provider's header {name!r} has no valid name." for name in provider.headers if not NAME.fullmatch(name)
    )


def check_source(source: object, where: str) -> tuple[list[ToolDescription], list[checks.Error]]:
    """Return a source's tools, if it can describe them, and its faults."""
    if not isinstance(source, ToolSource):
        return [], [checks.Error(f"{source!r} is not a tool.", "Decorate it with @tool.", where, id="layover.E005")]
    faults = [checks.Error(fault, remedy, where, id="layover.E009") for fault, remedy in source.faults()]
    try:
        return list(source.describe()), faults
    except Exception as error:
        fault = f"The signature of {source.name} gives no schema: {str(error).splitlines()[0]}"
        remedy = (
            "Give every parameter a name and a type that pydantic can describe as JSON. "
            "A decorator needs functools.wraps, and a method has to be bound, as in tool(client.search)."
        )
        return [], [checks.Error(fault, remedy, where, id="layover.E006"), *faults]


def _check_kind(tool: ToolDescription, where: str) -> Iterator[checks.CheckMessage]:
    if tool.kind not in RUNS_HANDLER:
        hint = f"Choose from: {', '.join(RUNS_HANDLER)}."
        yield checks.Error(f"{tool.name} has the unknown kind {tool.kind!r}.", hint, where, id="layover.E014")
    elif RUNS_HANDLER[tool.kind] and tool.handler is None:
        yield checks.Error(f"{tool.name} has no handler.", "Give its description one.", where, id="layover.E014")


def _check_time_limits(tool: ToolDescription, where: str) -> Iterator[checks.CheckMessage]:
    for deadline in {tool.time_limit, tool.approval_time_limit} - {None}:
        if not isinstance(deadline, timedelta) or deadline <= timedelta(0):
            hint = "Use a positive datetime.timedelta."
            yield checks.Error(f"{tool.name} has the deadline {deadline!r}.", hint, where, id="layover.E007")


def check_names(kind: str, names: Iterable[str], where: str | None) -> Iterator[checks.CheckMessage]:
    for name, count in Counter(names).items():
        if count > 1:
            yield checks.Error(f"{count} {kind}s are named {name!r}.", "Rename one.", where, id="layover.E003")
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            hint = "Use 1 to 64 letters, digits, underscores and hyphens."
            yield checks.Error(f"{name!r} is not a valid {kind} name.", hint, where, id="layover.E004")
