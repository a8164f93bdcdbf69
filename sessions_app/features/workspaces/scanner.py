"""Finding out what a folder holds. As in git, a file is read again only if its size, times or inode have changed."""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sessions_app.conf import options
from sessions_app.engine.db import release_connection
from sessions_app.models.folder_history import Entry

from . import originals
from .checkout import GIT_INDEX, IgnoreRules, is_gits, tracked_paths
from .disk import REPLACED, Disk, mode_of
from .local_copy import LocalCopy, replace_file

# A file that changed so recently could change again within the same tick of its file system's clock.
TICK_NS, COARSE_TICK_NS = 20 * 10**6, 2 * 10**9

Stamp = tuple[int, ...]  # four numbers, and then `NO_ORIGINAL` if the content was read and not kept
NO_ORIGINAL = (0,)
Known = tuple[Stamp | None, tuple[int, str, int]]  # and an `Entry`, as a plain tuple that `marshal` takes
Index = dict[str, Known]


def entry_in(index: Index, path: str) -> Entry | None:
    return Entry(*index[path][1]) if path in index else None


def changed_paths(old: Index, new: Index) -> list[str]:
    """Return the paths whose state differs. For a file that was too large to read, any new stamp counts."""
    return [path for path in old if path not in new] + [
        path
        for path, known in new.items()
        if (was := old.get(path)) != known and (not was or was[1] != known[1] or Entry(*known[1]).lacks_content)
    ]


class Scanner:
    """Lists a folder's paths and states. In a working folder, it skips what git ignores, and keeps the originals.

    The originals outlive the session, so they leave out each path for which `is_sessions_work` is true.
    """

    def __init__(self, copy: LocalCopy, hidden: Collection[Path], is_sessions_work: Callable[[str], bool]) -> None:
        self._copy, self._is_sessions_work = copy, is_sessions_work
        self._hidden = {str(path.relative_to(copy.folder)) for path in hidden}
        self._cache: Index | None = None
        self._is_saved = True
        self.originals = None if copy.is_own else originals.Originals(copy.cache_folder / "originals.sqlite3")

    @contextmanager
    def reading(self) -> Iterator[Disk]:
        """Open the folder, and afterwards save what was learnt about it."""
        release_connection()
        with Disk(self._copy.folder) as disk:
            try:
                yield disk
                self._save()
            finally:
                if self.originals:
                    self.originals.close()

    def scan(self, disk: Disk, never_ignored: Iterable[str]) -> Index:
        cache, index, now = self._index(), Index(), time.time_ns()
        rules, kept = IgnoreRules(disk), set() if self._copy.is_own else self._kept(disk, never_ignored)

        def choose(prefix: str, entries: list[os.DirEntry[str]]) -> Iterable[os.DirEntry[str]]:
            if self._hidden:
                entries = [entry for entry in entries if prefix + entry.name not in self._hidden]
            if self._copy.is_own:
                return entries
            return [
                entry
                for entry in entries
                if (path := prefix + entry.name) in cache
                or path in kept
                or not rules.ignore(path, is_directory=entry.is_dir(follow_symlinks=False))
            ]

        for path, status in disk.walk("", choose):
            if (known := cache.get(path)) and (known[0] == _stamp(status) or self._is_current(path, known, status)):
                index[path] = known
            elif known := self._identify(disk, path, status, now):
                index[path], self._is_saved = known, False
        for path in disk.unreadable:  # as a file that cannot be read, so that it is reported
            index[path] = None, (stat.S_IFREG, "", 0)
        self._is_saved &= len(index) == len(cache)
        self._cache = index
        return dict(index)

    def after_edits(self, disk: Disk, before: Index, paths: Collection[str]) -> Index | None:
        """Return the folder's index after one edit of each of these files. None if it takes a scan to know that.

        An edit changes one file. So if as many files have changed as there were edits, no other has.
        """
        if not paths or len(set(paths)) < len(paths):
            return None
        index = dict(before)
        for path in paths:
            if path not in before or is_gits(path) or path.endswith(".gitignore"):
                return None
            status, entry = disk.status(path), self.look(disk, path)
            if not (status and entry) or status.st_nlink > 1 or entry == entry_in(before, path):
                return None
            index[path] = None, (entry.mode, entry.digest, entry.size)
        return index

    def look(self, disk: Disk, path: str) -> Entry | None:
        """Return the state of one path."""
        if not (status := disk.status(path)):
            return None
        if not ((known := self._index().get(path)) and self._is_current(path, known, status)):
            if not (known := self._identify(disk, path, status, time.time_ns())):
                return None
            if path != GIT_INDEX:  # a scan reads the tracked paths only if that is new to it
                self._index()[path], self._is_saved = known, False
        return Entry(*known[1])

    def _is_current(self, path: str, known: Known, status: os.stat_result) -> bool:
        """Whether a file need not be read again. One session's work is read again as the next one's original."""
        stamp = _stamp(status)
        return known[0] == stamp or (known[0] == stamp + NO_ORIGINAL and self._is_sessions_work(path))

    def _index(self) -> Index:
        if self._cache is None:
            try:
                self._cache = marshal.loads((self._copy.cache_folder / "index").read_bytes()) or {}
            except (OSError, EOFError, ValueError):
                self._cache = {}
        return self._cache

    def _save(self) -> None:
        if self.originals:
            self.originals.save()
        if not self._is_saved:
            replace_file(self._copy.cache_folder / "index", marshal.dumps(self._cache))
            self._is_saved = True

    def _kept(self, disk: Disk, never_ignored: Iterable[str]) -> set[str]:
        """Return the paths to scan whatever the ignore rules say, with the directories above them.

        They are `never_ignored` and, if git's index has changed since the last scan, the paths that git tracks.
        """
        cache, kept = self._index(), set[str]()
        status, known = disk.status(GIT_INDEX), cache.get(GIT_INDEX)
        tracked = tracked_paths(disk) if status and not (known and self._is_current(GIT_INDEX, known, status)) else ()
        for path in (*never_ignored, *tracked):
            while path and path not in kept:
                kept.add(path)
                path = path.rpartition("/")[0]
        return kept

    def _identify(self, disk: Disk, path: str, status: os.stat_result, now: int) -> Known | None:
        """Hash one path, and keep its original if need be.

        Returns None if it is gone or is of a type that is not stored.
        """
        if (mode := mode_of(status)) is None:
            return None
        if stat.S_ISDIR(mode):
            return _stamp(status), (mode, "", 0)
        if status.st_size > options().MAX_FOLDER_BYTES:
            return _stamp(status), (mode, "", status.st_size)
        try:
            with disk.open(path, is_link=stat.S_ISLNK(mode)) as file:
                digest = hashlib.sha256(start := file.read(min(status.st_size, originals.MOST_BYTES)))
                for _ in range(len(start), status.st_size, originals.MOST_BYTES):
                    digest.update(file.read(originals.MOST_BYTES))
        except PermissionError:
            return _stamp(status), (mode, "", status.st_size)
        except OSError as error:
            if error.errno not in REPLACED:
                raise
            return None
        stamp = _stamp(status)
        if self.originals and status.st_size <= originals.MOST_BYTES:
            if self._is_sessions_work(path):
                stamp += NO_ORIGINAL
            else:
                self.originals.add(digest.hexdigest(), start)
        is_settled = now - status.st_ctime_ns > (TICK_NS if status.st_ctime_ns % 10**9 else COARSE_TICK_NS)
        return stamp if is_settled else None, (mode, digest.hexdigest(), status.st_size)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
