"""What an MCP server is reached by, and what it gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Address:
    """Equal addresses share a connection."""

    command: tuple[str, ...] = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    cwd: str
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)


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
