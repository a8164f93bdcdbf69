"""Agents with built-in tools, and workers that each have a disk of their own."""

import os
import stat
from pathlib import Path

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Agent
from sessions_app.conf import options

from .repositories import git, repository
from .shop import unload

EVERY_TOOL = ["bash", "create", "edit", "glob", "grep", "view"]


def coder(**fields):
    return Agent("coder", model="scripted", **{"builtin_tools": EVERY_TOOL, "approval_rule": lambda _: True} | fields)


def bash(command, **more):
    return call("bash", command=command, description="-", **more)


def results(layover):
    """What the model last read of each call, without the line that the runtime adds to a command's output."""
    return [
        text.rpartition("<shellId:")[0].strip() if "<shellId:" in text else text
        for text in layover.model.requests[-1].results
    ]


def instructions(layover):
    return layover.model.requests[-1].messages[0][1]


def own_folder(turn):
    return options().WORKSPACES / str(turn.session_id)


def contents(folder):
    """Every path below a folder, with its mode and its content or target."""
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (os.path.join(above, name) for name in (*folders, *files)):  # noqa: PTH118
            mode = os.lstat(path).st_mode
            data = os.readlink(path) if stat.S_ISLNK(mode) else _read(path) if stat.S_ISREG(mode) else None  # noqa: PTH115
            found[os.path.relpath(path, folder)] = oct(mode), data
    return found


def _read(path):
    """Only root can read a file that has no permissions."""
    return Path(path).read_bytes() if os.access(path, os.R_OK) else None


class Disks:
    """Lets one worker stand for several: `use` unloads its sessions, and gives it another's disk."""

    def __init__(self, layover, configure, folder):
        self._layover, self._configure, self._folder = layover, configure, folder
        self.use("a")

    def use(self, name):
        unload(self._layover)
        self.name = name
        self._configure(WORKSPACES=self._folder / name / "workspaces")

    def checkout(self, name=None):
        return self._folder / (name or self.name) / "checkout"

    def clone(self, files, names="ab"):
        origin = repository(self._folder / "origin", files)
        for name in names:
            git(origin, "clone", "-q", "--no-local", ".", self.checkout(name))

    def coder(self, **fields):
        return coder(working_folder=lambda session: self.checkout(), **fields)

    def approve_on(self, name, turn):
        self.use(name)
        for approval in turn.calls.open():
            engine.approve(approval)
        return self._layover.resume(turn)
