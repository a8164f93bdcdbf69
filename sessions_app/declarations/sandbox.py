"""The declaration of what an agent's built-in tools may reach beyond their session's folder."""

import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

HOST = re.compile(r"(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*|[0-9A-Fa-f]*(:[0-9A-Fa-f]*){2,7}")


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """The hosts, files and variables that an agent's built-in tools get beyond their folder.

    By default, commands have no network and read only their folder and installed programs.

    hosts: those that commands may reach over HTTP and HTTPS, each a name, an address or `*.example.com`.
        `["*"]` stands for every public host.
    read: files and folders that commands and the file tools may read, by their absolute paths.
    env: gets the session, and returns environment variables for its commands. The values are never stored.
    not_secret: the names of those variables whose values are neither redacted nor kept out of stored files.
    """

    hosts: Sequence[str] = ()
    read: Sequence[str | PathLike[str]] = ()
    env: Callable[[Any], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None = None
    not_secret: Sequence[str] = ()

    def faults(self) -> Iterator[str]:
        for name in ("hosts", "read", "not_secret"):
            if not isinstance(value := getattr(self, name), list | tuple):
                yield f"Its sandbox's `{name}` must be a list, not {type(value).__name__}."
                return
        for host in self.hosts if list(self.hosts) != ["*"] else ():
            if not (isinstance(host, str) and HOST.fullmatch(host)):
                yield f"{host!r} among its sandbox's `hosts` must be a name, an address or *.example.com, with no port."
        for path in self.read:
            if not (isinstance(path, str | PathLike) and Path(path).is_absolute()):
                yield f"{path!r} among its sandbox's `read` must be an absolute path."
            elif fault := opens_too_much(Path(path)):
                yield f"Its sandbox cannot `read` that: {fault}"
        if not (self.env is None or callable(self.env)):
            yield f"Its sandbox's `env` must be a function of the session, not {type(self.env).__name__}."


def opens_too_much(path: Path) -> str | None:
    """Return why a path cannot be opened to a session without opening other processes or sessions to it."""
    resolved = path.resolve()
    if resolved in (Path("/"), Path(tempfile.gettempdir()).resolve()) or resolved.is_relative_to("/proc"):
        return f"{path} holds other processes' files. Name a folder that holds only what the agent needs."
    return None
