"""Setting the environment of a session's confined commands, and killing those that are still running."""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from .access import SYSTEM, Access
from .machine import WRAPPER

LOOPBACK = ("localhost", "127.0.0.1")


class StartScript:
    """The script that the runtime sources before each command. It lies in the runtime's private folder."""

    def __init__(self, folder: Path, access: Access) -> None:
        self.folder, self.path, self._access = folder, folder / "environment.sh", access

    def write(self, variables: Mapping[str, str]) -> None:
        access = self._access
        folders = [*access.programs, *SYSTEM[::-1]]
        ours = {
            "HOME": str(access.home),
            "TMPDIR": str(access.temp),
            "PATH": os.pathsep.join(str(folder) for folder in folders if folder.name in ("bin", "sbin")),
            # Loopback bypasses the proxy and stays in the sandbox, unless `hosts` allows the worker's loopback.
            "NO_PROXY": (direct := ",".join(name for name in LOOPBACK if name not in access.hosts)),
            "no_proxy": direct,
        }
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in {**ours, **variables}.items()]
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / "draft"
        draft.write_bytes(os.fsencode("".join(["unset XDG_CONFIG_HOME XDG_STATE_HOME\n", *lines])))
        draft.replace(self.path)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def stop_commands(session_id: str, runtime_pid: int | None = None) -> None:
    """Kill a session's confined commands: those of one runtime, or with no `runtime_pid` all on this machine."""
    family = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            is_its = words[1:2] == [str(WRAPPER)] and session_id in words
            if is_its and (runtime_pid is None or runtime_pid in (each.pid for each in process.parents())):
                family += [process, *process.children(recursive=True)]
    for process in family:
        with suppress(psutil.Error):
            process.kill()
