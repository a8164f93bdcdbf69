"""The value types of the MCP client: a server's address, its tools, and their progress and results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from sdk_bridge.credentials import credentials_among, named_arguments, possible_credentials_among


@dataclass(frozen=True, kw_only=True)
class Address:
    """How to reach an MCP server: a command to start, or a URL. Connections are pooled by equal addresses."""

    command: tuple[str, ...] = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    cwd: str
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)

    def secrets(self) -> Iterator[str]:
        return credentials_among(self._named_values())

    def possible_secrets(self) -> Iterator[str]:
        """Yield every value that may be a credential, for redacting the server's own errors."""
        return possible_credentials_among(self._named_values())

    def _named_values(self) -> list[tuple[str, str]]:
        return [*self.headers, *self.env, ("", self.url), *named_arguments(self.command)]


class Route(StrEnum):
    """How a tool is run."""

    CALL = "call"
    TASK = "task"
    RESOURCE = "resource"  # Layover's own tool, which reads a resource


@dataclass(frozen=True)
class ListedTool:
    """A tool as it is stored. A field that earlier releases did not store needs a default."""

    name: str
    description: str
    schema: dict[str, Any]
    only_reads: bool  # both are the server's own hints
    is_idempotent: bool
    route: str = Route.CALL
    is_offered: bool = True  # False with no `fault` means that the server hides it from models
    fault: str = ""  # why it was repaired or left out


@dataclass(frozen=True)
class Catalog:
    """An MCP server's tools and instructions."""

    tools: list[ListedTool]
    instructions: str = ""


@dataclass(frozen=True)
class MCPProgress:
    message: str
    progress: float | None = None
    total: float | None = None


OnProgress = Callable[[MCPProgress], None]


@dataclass(frozen=True)
class Blob:
    name: str
    data: bytes
    media_type: str


@dataclass(frozen=True)
class MCPResult:
    value: Any  # JSON
    blobs: list[Blob]
