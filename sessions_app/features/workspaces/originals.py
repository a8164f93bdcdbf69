"""A worker's cache of a working folder's files, which tells what a file held before a command changed it."""

import sqlite3
from pathlib import Path

from sessions_app.models.file_contents import PART_BYTES

MOST_BYTES = PART_BYTES  # of one file
BATCH_BYTES = 32 * 2**20


class Originals:
    """File contents by their digest, in one SQLite file that the folder's sessions share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0

    def add(self, digest: str, content: bytes) -> None:
        self._unsaved[digest] = content
        self._unsaved_bytes += len(content)
        if self._unsaved_bytes > BATCH_BYTES:
            self.save()

    def get(self, digest: str) -> bytes | None:
        self.save()
        row = self._connect().execute("SELECT content FROM originals WHERE digest = ?", [digest]).fetchone()
        return row[0] if row else None

    def save(self) -> None:
        if self._unsaved:
            with self._connect() as transaction:
                transaction.executemany("INSERT OR IGNORE INTO originals VALUES (?, ?)", self._unsaved.items())
            self._unsaved, self._unsaved_bytes = {}, 0

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=60)
            self._connection.execute("CREATE TABLE IF NOT EXISTS originals (digest TEXT PRIMARY KEY, content BLOB)")
        return self._connection
