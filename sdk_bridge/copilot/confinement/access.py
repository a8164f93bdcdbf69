"""The paths and hosts that one session's built-in tools may reach, and the runtime's sandbox policy for them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import httpx

from ..framing import Message

# By default the sandbox exposes all of /etc, which often holds a site's secrets. Ordinary programs need only these.
ETC = (
    *("alternatives", "ca-certificates*", "crypto-policies", "debian_version", "fonts", "gai.conf", "group", "hosts"),
    *("java*", "ld.so.*", "locale.*", "localtime", "maven/logging", "maven/m2.conf", "mime.types", "nsswitch.conf"),
    *("os-release", "passwd", "perl", "pki/ca-trust", "pki/tls/cert*", "protocols", "python3*", "resolv.conf"),
    *("services", "ssl/cert*", "ssl/openssl.cnf", "terminfo", "timezone"),
)
EVERY_PUBLIC_HOST = "*"
SYSTEM = [Path("/usr", name) for name in ("bin", "include", "lib", "lib32", "lib64", "libexec", "sbin", "share")]
SYSTEM += [Path("/usr/local", name) for name in ("bin", "include", "lib", "lib64", "libexec", "sbin", "share")]


@dataclass(frozen=True, kw_only=True)
class Access:
    """The paths and hosts that a session's built-in tools may reach.

    Paths are absolute, with no symlinks. Where one lies inside another, the rule of the inner one applies.
    """

    folder: Path
    earlier_folders: tuple[str, ...] = ()  # the folder's paths on other workers, which the model may still use
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # these must exist, or the sandbox makes a directory in their place
    # The remaining fields are for commands, which are confined if `home` is set.
    home: Path | None = None
    temp: Path | None = None
    programs: tuple[Path, ...] = ()  # readable for commands alone
    hosts: tuple[str, ...] = ()

    @property
    def confines_commands(self) -> bool:
        return self.home is not None

    @property
    def writable(self) -> list[Path]:
        return [path for path in (self.folder, self.home, self.temp) if path]

    def with_earlier_folders(self, folders: Iterable[str]) -> Self:
        return replace(self, earlier_folders=tuple(folder for folder in folders if folder != str(self.folder)))

    def allows(self, path: Path, *, writing: bool) -> bool:
        """Whether a file tool may use this path, whose symlinks must already be resolved."""
        rules = dict.fromkeys(self.hidden, False) | dict.fromkeys(self.readable, not writing)
        rules |= dict.fromkeys(self.writable, True)
        return next((rules[each] for each in (path, *path.parents) if each in rules), False)

    def hidden_in(self, folder: Path) -> list[Path]:
        return [path for path in self.hidden if folder in path.parents]

    def sandbox_config(self, runtimes_folder: Path, runtimes_own: list[Path]) -> Message:
        """Return the sandbox policy for commands. `runtimes_own` are the runtime's paths that commands need to read."""
        etc = [path for pattern in ETC for path in Path("/etc").glob(pattern)]
        readable = [*SYSTEM, *etc, *self.programs, *self.readable, *runtimes_own]
        writable = [*self.writable, *self._above_hidden()]
        # The runtime would let all its sessions share its own temporary folder.
        hidden = [Path("/etc"), *self.hidden, runtimes_folder]
        filesystem = {
            "readonlyPaths": [str(path) for path in readable],
            "readwritePaths": [str(path) for path in writable],
            "deniedPaths": [str(path) for path in hidden if path not in (*readable, *writable)],
        }
        return {
            "enabled": True,
            "allowBypass": False,
            "allowDevToolAccess": False,  # which would share caches among sessions
            "userPolicy": {"filesystem": filesystem, "network": self._network()},
        }

    def _above_hidden(self) -> Iterator[Path]:
        """Yield the writable directories between the session's folder and each hidden path in it.

        The policy makes each a mount point, so that a command cannot rename it.
        """
        for path in self.hidden_in(self.folder):
            yield from (
                above for above in path.parents if self.folder in above.parents and self.allows(above, writing=True)
            )

    def _network(self) -> Message:
        if not self.hosts:
            return {"allowOutbound": False, "allowLocalNetwork": False}
        network: Message = {"allowOutbound": True, "allowLocalNetwork": True, "allowedHosts": list(self.hosts)}
        if EVERY_PUBLIC_HOST in self.hosts:  # without a rule on hosts, not all traffic would go through the proxy
            network = {"allowOutbound": True, "allowLocalNetwork": False, "blockedHosts": ["localhost"]}
        if proxy := os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy"):
            url = httpx.URL(proxy)
            login = {"username": url.username, "password": url.password} if url.username else {}
            network["proxy"] = {"url": str(url.copy_with(username=None, password=None)), **login}
        return network
