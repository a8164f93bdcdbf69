"""An MCP server as a source of tools."""

import re
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from os import PathLike
from typing import Any

from sdk_bridge.mcp.errors import CallFailed, ConnectionLost, ServerFault, Unreachable
from sdk_bridge.mcp.values import Address, ListedTool, MCPResult, Route
from sdk_bridge.providers.endpoint import HEADER_VALUE

from .arguments import CheckedSchemaArguments
from .attachments import Attachment, check_limits, lenient_attachment
from .tool_sources import FailureReported, HandlerCutOff, HandlerNotStarted, ToolDescription, ToolSource
from .tools import Approver, approver_faults

SERVER_NAME = re.compile(r"[A-Za-z0-9_-]{1,32}")
URL = re.compile(r"https?://[^/\s?#@]+([/?]\S*)?", re.IGNORECASE)
NAME_CHARACTERS = 64  # providers take no more
NO_EXTRA = "Install the extra `layover[mcp]`."
Path = str | PathLike[str]
CallTool = Callable[[ListedTool, dict[str, Any]], Awaitable[MCPResult]]


@dataclass(frozen=True, eq=False)
class MCPServer(ToolSource):
    """An MCP server whose tools an agent may use.

    Its tools reach the model as `<name>_<tool>`. The options name them as the server does.

    command, env, cwd: start it, and speak over stdio. Of the worker's environment, it gets only the likes of PATH.
    url, headers: reach it over streamable HTTP.
    tools: the only ones to offer.
    shared: all sessions use one connection, and so see each other's state. By default, each has its own.
    needs_approval, idempotent, shown: True for all of its tools, or their names.
    trust_hints: believe the server about which tools only read, and which are idempotent.
    """

    name: str
    _: KW_ONLY
    command: Sequence[Path] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tools: Collection[str] | None = None
    shared: bool = False
    needs_approval: bool | Collection[str] = False
    idempotent: bool | Collection[str] = False
    shown: bool | Collection[str] = False
    trust_hints: bool = False
    approver: Approver = "staff"
    deadline: timedelta | None = None
    approval_deadline: timedelta | None = None

    @property
    def address(self) -> Address:
        return Address(
            command=tuple(map(str, self.command)),
            env=tuple(sorted(self.env.items())),
            cwd=str(self.cwd or ""),
            url=self.url,
            headers=tuple(sorted((name, value.strip()) for name, value in self.headers.items())),
        )

    def describe(self) -> Iterator[ToolDescription]:
        """Yield no tools, since only the running server knows them. `ListedServer` describes those that it listed."""
        return iter(())

    def name_prefix(self) -> str:
        return f"{self.name}_"

    def lacking(self, listed: Sequence[ListedTool]) -> list[str]:
        """Return the tool names in the options that the server has not listed."""
        return sorted({*(self.tools or ()), *self._named_in_options()} - {tool.name for tool in listed})

    def selects(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def faults_in(self, listed: Sequence[ListedTool]) -> list[str]:
        """Say which of the selected tools were left out, and then which were mended, and why."""
        clauses = []
        for tool in sorted(listed, key=lambda tool: tool.is_offered):
            is_named_in_vain = self.tools is not None and not tool.is_offered
            if self.selects(tool.name) and (tool.fault or is_named_in_vain):
                what = "mended" if tool.is_offered else "left out"
                clauses.append(f"{tool.name or 'a tool'} is {what}, since {tool.fault or 'it is not for models'}")
        return clauses

    def secrets(self) -> Iterator[str]:
        if not any(self._wrong_types()):  # a system check reports those
            yield from self.address.secrets()

    def faults(self) -> Iterator[tuple[str, str]]:
        where = f"The MCP server {self.name}"
        if not find_spec("mcp"):
            yield f"{where} needs the package mcp.", NO_EXTRA
        if wrong := list(self._wrong_types()):
            yield from ((f"{where} has a wrong {fault}.", "Mend its declaration.") for fault in wrong)
            return
        yield from approver_faults(self)
        if not SERVER_NAME.fullmatch(self.name):
            yield f"{where} has no valid name.", "Use 1 to 32 letters, digits, underscores and hyphens."
        if bool(self.command) == bool(self.url):
            yield f"{where} needs a `command` or a `url`.", "Give it one, and not both."
        elif self.url and not URL.fullmatch(self.url):
            yield f"{where} has a `url` that cannot be used.", "Use http or https. Credentials go in `headers`."
        elif (self.url and (self.env or self.cwd)) or (self.command and self.headers):
            yield (
                f"{where} has options that it would ignore.",
                "`headers` go with `url`; `env` and `cwd` with `command`.",
            )
        for name in (name for name, value in self.address.headers if not HEADER_VALUE.fullmatch(name + value)):
            yield f"{where} cannot be sent the header {name!r}.", "Use ASCII, with no line break."
        if self.tools is not None and (left := self._named_in_options() - {*self.tools}):
            yield f"{where} has options for {', '.join(sorted(left))}, outside its `tools`.", "Check the spelling."

    def _named_in_options(self) -> set[str]:
        return _names(self.needs_approval) | _names(self.idempotent) | _names(self.shown)

    def _wrong_types(self) -> Iterator[str]:
        for names, is_right, in_words in OPTION_TYPES:
            yield from (f"`{name}`, which must be {in_words}" for name in names if not is_right(getattr(self, name)))


@dataclass(frozen=True, eq=False)
class ListedServer(ToolSource):
    """A server with the tools that it last listed, or with None if it never has."""

    name: str
    server: MCPServer
    listed: Sequence[ListedTool] | None
    taken: Collection[str]  # the names of the agent's other tools, which come first
    call_tool: CallTool | None = None  # while a connection is held for a call. Its tools have handlers only then.
    instructions: str = ""  # the server's own

    def name_prefix(self) -> str:
        return self.server.name_prefix()

    def describe(self) -> Iterator[ToolDescription]:
        server, listed = self.server, self.listed or ()
        # A tool that was to be approved may go by another name now.
        asks_for_all = server.tools is None and not _names(server.needs_approval) <= {tool.name for tool in listed}
        for tool in listed:
            name = full_name(server.name, tool.name)
            if name in self.taken or not (tool.is_offered and server.selects(tool.name)):
                continue
            only_reads, repeats = server.trust_hints and tool.only_reads, server.trust_hints and tool.is_idempotent
            asks = (server.needs_approval is True and not only_reads) or tool.name in _names(server.needs_approval)
            is_declared_safe = server.idempotent is True or tool.name in _names(server.idempotent)
            idempotent = is_declared_safe or only_reads or repeats or tool.route == Route.RESOURCE
            yield ToolDescription(
                name=name,
                description=tool.description or tool.name,
                arguments=CheckedSchemaArguments(tool.schema),
                kind="tool",
                handler=partial(_call, server, self.call_tool, tool) if self.call_tool else None,
                idempotent=idempotent,
                needs_approval=asks or asks_for_all,
                shown=server.shown is True or tool.name in _names(server.shown),
                approver=server.approver,
                time_limit=server.deadline,
                approval_time_limit=server.approval_deadline,
            )


def full_name(server: str, tool: str) -> str:
    """Return the name under which the model sees a server's tool.

    A name that providers would refuse is sanitised, and gets a checksum so that it stays unique.
    """
    name = f"{server}_{tool}"
    mended = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if mended == name and len(name) <= NAME_CHARACTERS:
        return name
    return f"{mended[: NAME_CHARACTERS - 9]}_{zlib.crc32(ascii(tool).encode()):08x}"


async def _call(server: MCPServer, call_tool: CallTool, tool: ListedTool, arguments: dict[str, Any], _: object) -> Any:
    """Run the tool as a handler. Only what is known to have failed is reported as a failure."""
    try:
        return _with_attachments(await call_tool(tool, arguments))
    except Unreachable as error:
        raise HandlerNotStarted(f"The MCP server {server.name} {error}") from None
    except CallFailed as error:
        raise FailureReported(str(error)) from None
    except ServerFault as error:  # a repeat would get the same answer, and the model is free to try one
        raise HandlerCutOff(f"The MCP server {server.name} {error}", is_worth_repeating=False) from None
    except ConnectionLost as error:
        raise HandlerCutOff(f"The MCP server {server.name} {error}") from None
    except Exception as error:
        raise HandlerCutOff(f"The call to the MCP server {server.name} broke off: {type(error).__name__}.") from error


def _with_attachments(result: MCPResult) -> Any:
    """Add the result's files. One that is past the limits leaves its name and the reason, and fails nothing."""
    kept: list[Attachment] = []
    files: list[Attachment | dict[str, str]] = []
    for attachment in (lenient_attachment(blob.name, blob.data, blob.media_type) for blob in result.blobs):
        try:
            check_limits([*kept, attachment])
        except ValueError as error:
            files.append({"name": attachment.name, "left_out": str(error)})
        else:
            kept.append(attachment)
            files.append(attachment)
    return {"content": result.value, "files": files} if files else result.value


def _names(option: bool | Collection[str]) -> set[str]:
    return set() if isinstance(option, bool) else set(option)


def _are_names(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(isinstance(each, str) for each in value)


def _is_command(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str | PathLike) for each in value)


def _is_text_by_name(value: object) -> bool:
    return isinstance(value, Mapping) and _are_names([*value, *value.values()])


def _is_time_limit(value: object) -> bool:
    return value is None or (isinstance(value, timedelta) and value > timedelta(0))


OPTION_TYPES: list[tuple[list[str], Callable[[object], bool], str]] = [
    (["name", "url"], lambda value: isinstance(value, str), "text"),
    (["command"], _is_command, "a list of the program and its arguments"),
    (["env", "headers"], _is_text_by_name, "a dict of texts"),
    (["tools"], lambda value: value is None or _are_names(value), "a list of names"),
    (
        ["needs_approval", "idempotent", "shown"],
        lambda value: isinstance(value, bool) or _are_names(value),
        "True, or a list",
    ),
    (["shared", "trust_hints"], lambda value: isinstance(value, bool), "True or False"),
    (["deadline", "approval_deadline"], _is_time_limit, "a positive timedelta"),
]
