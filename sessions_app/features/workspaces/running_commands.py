"""The record, on a worker's disk, that commands may be changing a folder. After a crash, it says what to undo."""

import marshal
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .disk import Disk
from .local_copy import replace_file
from .scanner import Index

GRACE_NS = 5 * 10**9  # how long after its worker's last heartbeat a command may still have written


@dataclass
class RunningCommands:
    """The marker file that exists while commands may change a folder, with the folder's index from before."""

    path: Path
    before: Index  # the folder as it was when its changes were last stored
    began_ns: int = 0
    in_foreground: bool = True  # a result is still to come, which a crash would make unknown

    @classmethod
    def begin(cls, records: Path, before: Index) -> Self:
        running = cls(records / "running", before)
        running.save()
        running.began_ns = running.path.stat().st_mtime_ns  # the file system's clock lags the machine's
        return running

    @classmethod
    def find(cls, records: Path) -> Self | None:
        with suppress(OSError, EOFError, ValueError):
            return cls(records / "running", *marshal.loads((records / "running").read_bytes()))
        return None

    def save(self) -> None:
        replace_file(self.path, marshal.dumps((self.before, self.began_ns, self.in_foreground)))

    def show_life(self) -> None:
        """Touch the marker file, as a heartbeat."""
        with suppress(OSError):
            os.utime(self.path)

    def may_have_changed(self, disk: Disk, path: str) -> bool:
        """Whether a path changed while the commands lived, and not through someone else afterwards."""
        while not (status := disk.status(path or ".")) and path:
            path = path.rpartition("/")[0]  # a deletion shows in the directory above
        return not status or status.st_ctime_ns <= self.path.stat().st_mtime_ns + GRACE_NS

    def end(self) -> None:
        self.path.unlink(missing_ok=True)
