"""A session's snapshots and notices, made directly."""

import hashlib
import stat
from typing import NamedTuple

from sessions_app.models import FolderNotice, FolderSnapshot
from sessions_app.models.file_contents import PART_BYTES, FileContents
from sessions_app.models.folder_history import Change, Entry, pack

DIRECTORY = Entry(stat.S_IFDIR | 0o755)
UNSTORED = Entry(stat.S_IFREG | 0o644, size=2**31)
ODD_NAMES = [
    "with space.txt",
    "ends with space ",
    "new\nline",
    "tab\tand\rreturn",
    'quote"back\\slash',
    "caf\udce9/é.txt",
    "evil\u202etxt.exe",
    "<script>alert(1)</script>",
    "-a?b#c%2F&d",
    "a b/a b",
]


class File(NamedTuple):
    data: bytes
    mode: int = stat.S_IFREG | 0o644


def executable(data):
    return File(data, stat.S_IFREG | 0o755)


def link(target):
    return File(target, stat.S_IFLNK | 0o777)


def snapshot(session, changes, **fields):
    """Store the next snapshot. Each path has its state before and after: bytes, a `File`, an `Entry` or None."""
    contents = FileContents(session.pk)

    def entry(state):
        if state is None or isinstance(state, Entry):
            return state
        data, mode = File(state) if isinstance(state, bytes) else state
        parts = [data[start : start + PART_BYTES] for start in range(0, len(data) or 1, PART_BYTES)]
        contents.add(digest := hashlib.sha256(data).hexdigest(), parts)
        return Entry(mode, digest, len(data))

    packed = pack({path: Change(*map(entry, states)) for path, states in changes.items()})
    contents.save()
    number = FolderSnapshot.objects.filter(session=session).count() + 1
    return FolderSnapshot.objects.create(session=session, number=number, changes=packed, folder="/folder", **fields)


def packages(count):
    """Return the changes of an install with this many files, whose content is not needed."""
    files = (Entry(stat.S_IFREG | 0o644, f"{number:064x}", 900) for number in range(count))
    return {f"node_modules/p{number // 20}/lib/{number}.js": (None, file) for number, file in enumerate(files)}


def notice(session, code, text="", **fields):
    return FolderNotice.objects.create(session=session, turn=session.turns.last(), code=code, text=text, **fields)
