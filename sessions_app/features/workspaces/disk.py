"""Reading and writing below a folder that a model controls. No link in it is ever followed.

A command may swap any name for a link at any moment, so every step is taken from an open directory.
"""

import errno
import io
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from sessions_app.models.folder_history import Entry

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # or opening a pipe would hang
MOST_LEVELS = 100
# The errors for a path that is no longer what it just was, as when a command runs in the background.
REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)

# Gets a directory's path with its closing "/", and its entries. Returns those that are wanted.
Choose = Callable[[str, list[os.DirEntry[str]]], Iterable[os.DirEntry[str]]]


def mode_of(status: os.stat_result) -> int | None:
    """Return a path's type and plain permissions. None for what cannot be stored, such as a socket."""
    kind = stat.S_IFMT(status.st_mode)
    if kind == stat.S_IFLNK:
        return kind | 0o777
    return kind | status.st_mode & 0o777 if kind in (stat.S_IFREG, stat.S_IFDIR) else None


def remove_tree(path: Path) -> None:
    """Remove a directory, also where a command made parts of it read-only."""
    with suppress(FileNotFoundError), Disk(path.parent) as disk:
        disk.remove(path.name, with_contents=True)


class Disk(AbstractContextManager["Disk"]):
    """The files below a root, by relative paths.

    A directory whose mode forbids its use gets the permissions that it lacks until `close`.
    """

    def __init__(self, root: Path) -> None:
        self.unreadable: list[str] = []  # the directories that a walk had to leave out
        self._root = root
        self._modes: dict[str, int] = {}  # by path, the mode that each directory gets at `close`
        self._open: list[tuple[str, int]] = []  # the names and descriptors from the root to the directory used last

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        while self._modes:
            modes, self._modes = self._modes, {}
            for path in sorted(modes, reverse=True):
                with suppress(OSError):
                    os.fchmod(self._directory(path), modes[path])
            self._modes = {path: mode for path, mode in self._modes.items() if path not in modes}
        self._close_below(0)

    def walk(self, top: str, choose: Choose) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each chosen path below `top`, with a directory before its contents."""
        pending = [top]
        while pending:
            prefix = f"{path}/" if (path := pending.pop()) else ""
            try:
                directory = os.dup(self._directory(path))
            except PermissionError:
                self.unreadable.append(path)
                continue
            except OSError as error:
                if error.errno not in REPLACED:
                    raise
                continue
            try:
                for entry in choose(prefix, list(os.scandir(directory))):
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    yield prefix + entry.name, status
                    if stat.S_ISDIR(status.st_mode):
                        (pending if prefix.count("/") < MOST_LEVELS else self.unreadable).append(prefix + entry.name)
            finally:
                os.close(directory)

    def status(self, path: str) -> os.stat_result | None:
        above, _, name = path.rpartition("/")
        try:
            return os.stat(name, dir_fd=self._directory(above), follow_symlinks=False)
        except OSError:
            return None

    def open(self, path: str, *, is_link: bool = False) -> IO[bytes]:
        """Open a regular file, or give a link's target as a file. Raises `OSError` for anything else."""
        above, _, name = path.rpartition("/")
        directory = self._directory(above)
        if is_link:
            return io.BytesIO(os.readlink(os.fsencode(name), dir_fd=directory))
        try:
            descriptor = os.open(name, FILE, dir_fd=directory)
        except PermissionError:
            mode = _allow(name, directory, stat.S_IRUSR)
            os.fchmod(descriptor := os.open(name, FILE, dir_fd=directory), mode)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "It is no regular file", path)
        return os.fdopen(descriptor, "rb")

    def read(self, path: str, most_bytes: int) -> bytes:
        """Return the start of a regular file, or nothing if there is none."""
        with suppress(OSError), self.open(path) as file:
            return file.read(most_bytes)
        return b""

    def write(self, path: str, entry: Entry, parts: Iterable[bytes], time_ns: int) -> None:
        """Put a file, a link or a directory at a path. Whatever is there must be no directory, unless this is one."""
        if entry.is_directory:
            self._directory(path, writing=True)
            self._modes[path] = stat.S_IMODE(entry.mode)
            return
        above, _, name = path.rpartition("/")
        directory, draft = self._directory(above, writing=True), f".layover-{uuid.uuid4().hex}"
        try:
            if entry.is_link:
                os.symlink(b"".join(parts), os.fsencode(draft), dir_fd=directory)
            else:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb"
                ) as file:
                    file.writelines(parts)
                    os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
            os.utime(draft, ns=(time_ns, time_ns), dir_fd=directory, follow_symlinks=False)
            os.replace(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=directory)
            raise

    def remove(self, path: str, *, with_contents: bool) -> None:
        if not (status := self.status(path)):
            return None
        above, _, name = path.rpartition("/")
        if not stat.S_ISDIR(status.st_mode):
            return os.unlink(name, dir_fd=self._directory(above, writing=True))
        if with_contents:
            self._directory(path, writing=True)
            for inner, found in self.walk(path, lambda prefix, entries: entries):
                if stat.S_ISDIR(found.st_mode):
                    self._directory(inner, writing=True)
        (shutil.rmtree if with_contents else os.rmdir)(name, dir_fd=self._directory(above, writing=True))
        self._modes = {each: mode for each, mode in self._modes.items() if not f"{each}/".startswith(f"{path}/")}
        return None

    def _directory(self, path: str, *, writing: bool = False) -> int:
        """Return a directory's descriptor, which is valid until the next call. For `writing`, it is made if need be."""
        names, shared = ["", *path.split("/")] if path else [""], 0
        while shared < min(len(names), len(self._open)) and self._open[shared][0] == names[shared]:
            shared += 1
        self._close_below(shared)
        if not self._open:
            self._open.append(("", self._enter(str(self._root), None, "")))
        for name in names[len(self._open) :]:
            above = self._open[-1][1]
            if writing and not _exists(name, above):
                self._allow_writing()
                os.mkdir(name, dir_fd=above)
            self._open.append((name, self._enter(name, above, "/".join(names[1 : len(self._open) + 1]))))
        if writing:
            self._allow_writing()
        return self._open[-1][1]

    def _allow_writing(self) -> None:
        """Make the innermost open directory writable until `close`."""
        if not (mode := os.fstat(directory := self._open[-1][1]).st_mode) & stat.S_IWUSR:
            os.fchmod(directory, mode | stat.S_IRWXU)
            self._modes.setdefault("/".join(name for name, _ in self._open[1:]), stat.S_IMODE(mode))

    def _enter(self, name: str, above: int | None, path: str) -> int:
        with suppress(PermissionError):
            directory = os.open(name, DIRECTORY, dir_fd=above)
            if os.fstat(directory).st_mode & stat.S_IXUSR:
                return directory
            os.close(directory)
        self._modes.setdefault(path, _allow(name, above, stat.S_IRWXU))
        return os.open(name, DIRECTORY, dir_fd=above)

    def _close_below(self, levels: int) -> None:
        while len(self._open) > levels:
            os.close(self._open.pop()[1])


def _exists(name: str, directory: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=directory, follow_symlinks=False)


def _allow(name: str, directory: int | None, permissions: int) -> int:
    """Add permissions to a file or a directory, and return those that it had."""
    mode = stat.S_IMODE(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode)
    try:
        os.chmod(name, mode | permissions, dir_fd=directory, follow_symlinks=False)
    except (NotImplementedError, ValueError) as error:  # which is how Python refuses a link
        raise PermissionError(f"{name!r} has become a link.") from error
    return mode
