"""The layout of a session's folder and records on one worker's disk. All of it may be lost at any time.

WORKSPACES/<session>/                      the session's own folder, unless its agent has a `working_folder`
WORKSPACES/.layover/sessions/<session>/    `state.json`, the record of running commands, `home` and `tmp`
WORKSPACES/.layover/folders/<hash>/        the index and the originals of one working folder
"""

import hashlib
import json
import os
import stat
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.db import connection

from sessions_app.conf import options

from .disk import remove_tree

USABLE = stat.S_IRUSR | stat.S_IXUSR
GIT_CONFIG = "[user]\n\tname = {name}\n\temail = {name}@layover.invalid\n[gc]\n\tauto = 0\n"


def workspaces() -> Path:
    return options().WORKSPACES.resolve()


def records_folder() -> Path:
    return workspaces() / ".layover"


def this_site() -> str:
    """Return a hash that identifies this database among others whose workers have the same WORKSPACES."""
    database = connection.settings_dict
    return hashlib.sha256(repr([str(database[key]) for key in ("HOST", "PORT", "NAME")]).encode()).hexdigest()


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically, so that a reader, or a crash, finds either the old content or the new."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)


@dataclass
class State:
    """The contents of `state.json`: how far one copy of a folder matches its session's snapshots."""

    site: str = field(default_factory=this_site)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # of this copy of the folder
    folder: str = ""
    snapshot: int = 0  # the number of the last snapshot that this copy was brought up to
    commit: str = ""  # the commit that was checked out then
    is_stored: bool = False  # the database has all that the session's own folder holds
    # Both map a path to its stored entry and what this copy has instead, as JSON. In `stand_ins`, the file here is
    # right, but was stored without its secrets or not at all. In `told`, it is wrong, and the model has been told.
    stand_ins: dict[str, Any] = field(default_factory=dict)
    told: dict[str, Any] = field(default_factory=dict)


class LocalCopy:
    """The paths of one session's folder and records on this worker."""

    def __init__(self, session_id: object, working_folder: Path | None = None) -> None:
        self.is_own = working_folder is None
        self.folder = working_folder or workspaces() / str(session_id)
        self.records = records_folder() / "sessions" / str(session_id)
        self.home, self.temp, self.state_file = (self.records / name for name in ("home", "tmp", "state.json"))
        name = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:32]
        self.cache_folder = self.records if self.is_own else records_folder() / "folders" / name

    def read_state(self) -> State | None:
        with suppress(OSError, ValueError, TypeError):
            return State(**json.loads(self.state_file.read_bytes()))
        return None

    def save_state(self, state: State) -> None:
        replace_file(self.state_file, json.dumps(vars(state)).encode())

    def make_folders(self, agent_name: str) -> None:
        """Create missing folders, restore the permissions of locked ones, and mark the cache as in use."""
        for folder in (records_folder(), self.temp, self.cache_folder, *[self.folder] * self.is_own):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(self.cache_folder)
        with suppress(FileExistsError):
            self.home.mkdir(mode=0o700)
            (self.home / ".gitconfig").write_text(GIT_CONFIG.format(name=agent_name))
        for folder in (self.folder, self.home, self.temp):
            if (mode := folder.stat().st_mode) & USABLE != USABLE:  # a command's chmod would end the session for good
                with suppress(PermissionError):  # another user's folder
                    folder.chmod(mode | stat.S_IRWXU)

    def remove_scratch(self) -> None:
        remove_tree(self.home)
        remove_tree(self.temp)
