"""What an agent's built-in tools may reach beyond their session's folder."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Opens what a job needs. By default, commands have no network and read only their folder and installed programs.

    hosts: those that commands may reach over HTTP and HTTPS, each a name, an address or `*.example.com`.
    read: files and folders that commands and the file tools may read, by their absolute paths.
    env: gets the session, and returns environment variables for its commands. The values are never stored.
    """

    hosts: Sequence[str] = ()
    read: Sequence[str | PathLike[str]] = ()
    env: Callable[[Any], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None = None
