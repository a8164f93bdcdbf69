"""A session's folder as its snapshots tell it: each changed path, with every state that it has had."""

import json
import stat
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self
from uuid import UUID

from .folder import FolderSnapshot


class Entry(NamedTuple):
    """The state of one path: a file, a link or a directory. A link's content is its target."""

    mode: int  # its type and permissions, as in `st_mode`
    digest: str = ""  # empty for a directory, and for content that was not read
    size: int = 0

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def lacks_content(self) -> bool:
        return not (self.digest or self.is_directory)


class Change(NamedTuple):
    """A path's states before and after. None stands for a path that does not exist."""

    before: Entry | None
    after: Entry | None


# By path, which is relative, has "/" between its names, and is decoded as `os.fsdecode` does. Newer files come last.
Changes = dict[str, Change]


def pack(changes: Changes) -> bytes:
    return zlib.compress(json.dumps(changes, separators=(",", ":")).encode(), 1)


def _unpack(data: bytes) -> Changes:
    return {
        path: Change(before and Entry(*before), after and Entry(*after))
        for path, (before, after) in json.loads(zlib.decompress(data)).items()
    }


class FolderHistory:
    def __init__(self, snapshots: Iterable[FolderSnapshot] = ()) -> None:
        self.last: FolderSnapshot | None = None
        self.states: dict[str, list[Entry | None]] = {}  # by path, starting with its state before the session
        self.changed_in: dict[str, int] = {}  # by path, the number of the last snapshot that has it
        self.folders: list[str] = []  # every path that the folder has had
        self.commits: set[str] = set()  # the last snapshot's base commit, and those checked out since
        for snapshot in snapshots:
            self.add(snapshot)

    @classmethod
    def of(cls, session_id: UUID) -> Self:
        return cls(FolderSnapshot.objects.filter(session=session_id))

    @property
    def number(self) -> int:
        return self.last.number if self.last else 0

    def add(self, snapshot: FolderSnapshot) -> None:
        if not self.last or self.last.base_commit != snapshot.base_commit:
            self._forget_branches()
            self.commits = {snapshot.base_commit}
        for path, (before, after) in _unpack(bytes(snapshot.changes)).items():
            self.states[path] = states = self.states.pop(path, [before])  # which moves it to the end
            states.append(after)
            self.changed_in[path] = snapshot.number
        if snapshot.folder not in self.folders:
            self.folders.append(snapshot.folder)
        self.commits.add(snapshot.commit)
        self.last = snapshot

    def _forget_branches(self) -> None:
        """Drop git's refs and index, once the session goes on from another commit. They would now set a copy back."""
        for path in [path for path in self.states if path.startswith(".git/") and "/objects/" not in path]:
            del self.states[path]

    def latest(self) -> dict[str, Entry | None]:
        return {path: states[-1] for path, states in self.states.items()}

    def net_changes(self) -> Changes:
        """Return what differs between the folder before the session and the folder now."""
        return {path: Change(each[0], each[-1]) for path, each in self.states.items() if each[0] != each[-1]}
