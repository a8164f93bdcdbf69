"""Reading a working folder's git repository: its commit, its tracked and ignored paths, and its new objects.

Its files are read as data. Git itself is never run there, since a command can make it run any program.
"""

import io
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from dulwich.ignore import IgnoreFilter, read_ignore_patterns
from dulwich.index import read_index

from .disk import Disk

GIT_INDEX = ".git/index"
MOST_BYTES = 256 * 2**20  # of one of git's own files
MOST_RULE_BYTES = 2**20
OBJECTS = re.compile(r"\.git/(modules/.+/|lfs/)?objects(/|$)")
# Never stored: they hold a copy's credentials, and programs that git would run for whoever uses that copy.
PRIVATE = re.compile(r"\.git/(modules/.+/)?(config|hooks)(/|$)")
# These differ between two copies of one commit, so they are replaced without being compared.
BOOKKEEPING = re.compile(r"\.git/(modules/.+/)?(index|logs/.*|[A-Z]+_HEAD|COMMIT_EDITMSG)$", re.DOTALL)
COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")


def is_gits(path: str) -> bool:
    """Whether a path is `.git` or lies inside it."""
    return path == ".git" or path.startswith(".git/")


def commit_at(disk: Disk, ref: str = "HEAD") -> str:
    """Return the commit that a ref names, or "" if the folder is no repository or has no such commit."""
    text = disk.read(f".git/{ref}", 1000).decode(errors="replace").strip()
    if ref == "HEAD" and text.startswith("ref: refs/") and ".." not in text and "\0" not in text:
        return commit_at(disk, text.removeprefix("ref: "))
    if not text and ref != "HEAD":
        line = re.search(rb"^(\w+) %b$" % re.escape(os.fsencode(ref)), disk.read(".git/packed-refs", MOST_BYTES), re.M)
        text = line[1].decode() if line else ""
    return text if COMMIT.fullmatch(text) else ""


def tracked_paths(disk: Disk) -> Iterator[str]:
    """Yield the paths in git's index. No rule ignores them."""
    with suppress(Exception):  # dulwich has no one error for a damaged index. Git would track nothing either.
        yield from (os.fsdecode(entry.name) for entry in read_index(io.BytesIO(disk.read(GIT_INDEX, MOST_BYTES))))


def objects_written_since(disk: Disk, time_ns: int) -> Iterator[str]:
    """Yield the paths of the objects that git wrote, or touched because it already had them."""

    def choose(prefix: str, entries: list[os.DirEntry[str]]) -> Iterable[os.DirEntry[str]]:
        if OBJECTS.match(prefix):
            return (entry for entry in entries if not entry.name.startswith(("info", "multi-pack-index", "tmp_")))
        return (entry for entry in entries if entry.is_dir(follow_symlinks=False))

    for path, status in disk.walk(".git", choose):
        # Git touches a whole pack when it finds an object in it, so a pack is new only if its index is.
        if stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= time_ns and not path.endswith(".pack"):
            yield from [f"{path.removesuffix('.idx')}.pack"] * path.endswith(".idx")
            yield path


class IgnoreRules:
    """The folder's `.gitignore` files and `.git/info/exclude`, each read when it is first needed."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._filters: dict[str, IgnoreFilter] = {}

    def ignore(self, path: str, *, is_directory: bool) -> bool:
        if is_gits(path):
            return bool(OBJECTS.match(path) or PRIVATE.match(path) or path.endswith(".lock"))
        names = path.split("/")
        if ".git" in names:  # of a repository inside this one
            return False
        files = [("/".join([*names[:level], ".gitignore"]), level) for level in reversed(range(len(names)))]
        for file, level in [*files, (".git/info/exclude", 0)]:
            if (verdict := self._filter(file).is_ignored("/".join(names[level:]) + "/" * is_directory)) is not None:
                return verdict
        return False

    def _filter(self, file: str) -> IgnoreFilter:
        if file not in self._filters:
            self._filters[file] = IgnoreFilter(read_ignore_patterns(io.BytesIO(self._disk.read(file, MOST_RULE_BYTES))))
        return self._filters[file]
