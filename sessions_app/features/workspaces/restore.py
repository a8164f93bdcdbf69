"""Bringing one copy of a folder up to its session's last snapshot.

A session's own folder is made to match. In a working folder, a file is replaced only if it is in a state that the
session knows, so nobody else's work is lost.
"""

import errno
import json
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sessions_app.models.file_contents import PART_BYTES, ContentMissing, FileContents, batches
from sessions_app.models.folder_history import Entry, FolderHistory

from . import git_objects, notices
from .checkout import BOOKKEEPING, MOST_BYTES, OBJECTS, commit_at, is_gits
from .disk import Disk
from .local_copy import State
from .notices import Notice
from .scanner import Scanner
from .variables import Variables

TRANSIENT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE)  # the worker's, so the advance is retried

Entries = dict[str, Entry | None]


def pair(stored: Entry | None, found: Entry | None) -> str:
    """Return a value for `State.stand_ins` or `State.told`."""
    return json.dumps([stored, found])


@dataclass
class Restore:
    """One restore of a folder's copy, with the paths that it could not put right."""

    disk: Disk
    scanner: Scanner
    history: FolderHistory
    state: State
    contents: FileContents
    variables: Variables
    is_own: bool
    changed_outside: Entries = field(default_factory=dict)  # since this copy was last right. They stay as they are.
    has_rebuilt: bool = False  # it had to write, and the copy is now right
    _missing: set[str] = field(default_factory=set)
    _conflicting: set[str] = field(default_factory=set)
    _without_secrets: set[str] = field(default_factory=set)

    def run(self, to_undo: Entries) -> list[Notice]:
        """Restore the copy, and return the notices. `to_undo` has the states before a command that was cut short."""
        stored, state = self.history.latest(), self.state
        if state.snapshot != self.history.number:
            state.told = {}
        wanted = to_undo | stored
        found = {path: self._look(path, wanted[path]) for path in sorted(wanted)}
        wrong = {
            path: entry
            for path, entry in wanted.items()
            if entry != found[path]
            and pair(entry, found[path]) not in (state.stand_ins.get(path), state.told.get(path))
        }
        self._write({path: wrong.pop(path) for path in to_undo if path in wrong}, found)
        gits = {} if self.is_own else {path: wrong.pop(path) for path in list(wrong) if is_gits(path)}
        told = self._restore_repository(gits, found) if self.history.states and not self.is_own else []
        self._write(dict(self._replaceable(wrong, found)), found)
        for path in (self._missing | self._conflicting) & stored.keys():
            state.told[path] = pair(stored[path], self.scanner.look(self.disk, path))
        is_wrong = any(pair(stored[path], found[path]) == state.told.get(path) for path in state.told.keys() & stored)
        self.has_rebuilt &= not (is_wrong or told or self._missing or self._conflicting)
        return told + [
            tell(paths)
            for tell, paths in (
                (notices.missing, self._missing),
                (notices.conflicting, self._conflicting),
                (notices.changed_outside, self.changed_outside),
                (notices.secrets_replaced, self._without_secrets),
            )
            if paths
        ]

    def _look(self, path: str, wanted: Entry | None) -> Entry | None:
        if not self.is_own and OBJECTS.match(path):  # an object's name is the hash of its content
            return wanted if self.disk.status(path) else None
        return self.scanner.look(self.disk, path)

    def _replaceable(self, wrong: Entries, found: Entries) -> Iterator[tuple[str, Entry | None]]:
        for path, entry in wrong.items():
            if self._is_known(path, found[path]):
                yield path, entry
            elif self._was_right_here(path):
                self.changed_outside[path] = found[path]
            elif self.is_own:
                yield path, entry
            else:
                self._conflicting.add(path)

    def _is_known(self, path: str, found: Entry | None) -> bool:
        """Whether the session has had the path in this state. Permissions differ between copies, and do not count."""
        if found is None:
            return None in self.history.states[path]
        if (stand_in := self.state.stand_ins.get(path)) and json.loads(stand_in)[1] == list(found):
            return True
        return not found.lacks_content and any(
            entry and (stat.S_IFMT(entry.mode), entry.digest) == (stat.S_IFMT(found.mode), found.digest)
            for entry in self.history.states[path]
        )

    def _was_right_here(self, path: str) -> bool:
        return self.history.changed_in[path] <= self.state.snapshot and path not in self.state.told

    def _restore_repository(self, wrong: Entries, found: Entries) -> list[Notice]:
        """Bring git's own files up to date: its objects in any case, and the rest all together or not at all."""
        history, commit = self.history, commit_at(self.disk)
        assert history.last
        self._write({path: wrong.pop(path) for path in list(wrong) if OBJECTS.match(path)}, found)
        is_behind = not all(map(self._was_right_here, wrong))
        compared = [path for path in wrong if not BOOKKEEPING.match(path)]
        unknown = [path for path in compared if not (self._is_known(path, found[path]) or self._is_known_ref(path))]
        if commit in history.commits and not unknown:
            self._write(wrong if compared or is_behind else {}, found)
            return []
        if commit in history.commits:
            self._conflicting.update(unknown if is_behind else ())
            return []
        # A copy that someone has only moved on still has the session's commit in its reflog. A new clone does not.
        reflog = self.disk.read(".git/logs/HEAD", MOST_BYTES)
        is_moved = self.state.id != history.last.copy_id or history.last.commit.encode() not in reflog
        if commit == self.state.commit and self.state.snapshot == history.number:  # the model has been told already
            return []
        return [notices.other_commit(history.last.commit, commit, is_moved=is_moved, has_commits=bool(wrong))]

    def _is_known_ref(self, path: str) -> bool:
        """Whether a ref is at a commit of the session's. It may be packed in one copy, and not in another."""
        commit = path.startswith(".git/refs/") and commit_at(self.disk, path.removeprefix(".git/"))
        return bool(commit) and commit in self.history.commits

    def _write(self, wanted: Entries, found: Entries) -> None:
        """Put these paths in these states. Newer files get later times, so a build tool finds the same ones stale."""
        for path in sorted(wanted, reverse=True):
            entry, old = wanted[path], found[path]
            if old and (not entry or entry.is_directory != old.is_directory):
                with suppress(OSError):  # a directory that holds ignored files stays
                    self.disk.remove(path, with_contents=self.is_own)
                if (entry or not old.is_directory) and self.disk.status(path):
                    self._conflicting.add(path)
        files = [(path, entry) for path, entry in wanted.items() if entry and path not in self._conflicting]
        time_ns = time.time_ns()
        for batch in batches(files):
            self.contents.prefetch(entry.digest for _, entry in batch)
            for path, entry in batch:
                self._write_file(path, entry, time_ns := time_ns + 1000)

    def _write_file(self, path: str, entry: Entry, time_ns: int) -> None:
        try:
            self.disk.write(path, entry, self._parts(entry), time_ns)
        except ContentMissing:
            self._missing.add(path)
        except OSError as error:
            if error.errno in TRANSIENT_ERRORS:
                raise
            self._conflicting.add(path)
        else:
            self.has_rebuilt = True
            self.state.stand_ins.pop(path, None)
            if self.variables.are_declared and entry.digest and (found := self.scanner.look(self.disk, path)) != entry:
                self.state.stand_ins[path] = pair(entry, found)
                if not git_objects.is_intact(path, self.disk.read(path, PART_BYTES)):
                    self._without_secrets.add(path)

    def _parts(self, entry: Entry) -> Iterable[bytes]:
        originals = self.scanner.originals
        if originals and entry.digest and (original := originals.get(entry.digest)) is not None:
            return [original]
        return map(self.variables.unmasked, self.contents.parts(entry))
