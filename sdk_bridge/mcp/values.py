"""What an MCP server is reached by, and what it gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from sdk_bridge.providers.provider import secrets_among


@dataclass(frozen=True, kw_only=True)
class Address:
    """Equal addresses share a connection."""

    command: tuple[str, ...] = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    cwd: str
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)

    def secrets(self) -> Iterator[str]:
        """The credentials, known by their names. Those in the URL both as they are written there, and decoded."""
        query = urlsplit(self.url).query
        as_written = [(name, value) for name, _, value in (pair.partition("=") for pair in query.split("&"))]
        return secrets_among([*self.headers, *self.env, *parse_qsl(query), *as_written])


@dataclass(frozen=True)
class ListedTool:
    name: str
    description: str
    schema: dict[str, Any]
    only_reads: bool  # both are the server's own hints
    is_idempotent: bool


@dataclass(frozen=True)
class Blob:
    name: str
    data: bytes
    media_type: str


@dataclass(frozen=True)
class Result:
    value: Any  # JSON
    blobs: list[Blob]
