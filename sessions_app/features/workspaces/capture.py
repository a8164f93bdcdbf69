"""Storing the contents of changed files, within the limit on a session's size."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile

from sessions_app.conf import options
from sessions_app.models.file_contents import PART_BYTES, FileContents, batches
from sessions_app.models.folder_history import Change, Changes, Entry

from .checkout import is_gits
from .disk import REPLACED, Disk
from .originals import Originals
from .variables import Variables

LEAST_BYTES = 4096  # the least that a file counts as, so that the size limit also bounds the number of files


@dataclass
class Capture:
    """Stores the contents of one set of changed files."""

    disk: Disk
    contents: FileContents
    originals: Originals | None
    variables: Variables
    stored: dict[str, Entry | None]  # the session's changed paths so far
    changes: Changes = field(default_factory=dict)

    def store(self, found: Changes) -> Changes:
        """Store the smallest files that fit. Returns the changes to record, in which the others lack their content."""
        fitting = dict(self._fitting(found))
        for path, (before, after) in found.items():
            self.changes[path] = Change(before, after and after._replace(digest=""))
        for batch in batches((path, fitting.get(path) or Entry(0)) for path in (*fitting, *found.keys() - fitting)):
            entries = (each for path, _ in batch for each in (*found[path], self.stored.get(path)))
            self.contents.prefetch(entry.digest for entry in entries if entry)
            for path, _ in batch:
                self._store(path, found[path].before, fitting.get(path))
        self.contents.save()
        is_new = [path for path, change in self.changes.items() if self.stored.get(path, change.before) != change.after]
        return {path: self.changes[path] for path in sorted(is_new, key=self._modified_ns)}

    def _fitting(self, found: Changes) -> Iterator[tuple[str, Entry]]:
        """Yield the changed files that fit within `MAX_FOLDER_BYTES`, the smallest first."""
        others = (entry for path, entry in self.stored.items() if entry and entry.digest and path not in found)
        room = options().MAX_FOLDER_BYTES - sum(max(entry.size, LEAST_BYTES) for entry in others)
        files = {path: after for path, (_, after) in found.items() if after and after.digest}
        for path, entry in sorted(files.items(), key=lambda item: item[1].size):
            if (room := room - max(entry.size, LEAST_BYTES)) >= 0:
                yield path, entry

    def _store(self, path: str, before: Entry | None, after: Entry | None) -> None:
        if before and path not in self.stored and not is_gits(path):
            self._store_original(before)
        if after and not self.contents.has(after.digest):
            similar = self.stored.get(path) or before
            if not (after := self._store_file(path, after, similar.digest if similar else "")):
                del self.changes[path]  # it is gone again, which the next capture records if need be
        if after:
            self.changes[path] = Change(before, after)

    def _store_original(self, entry: Entry) -> None:
        """Store what a file held before the session, for its diff."""
        if self.originals and entry.digest and not self.contents.has(entry.digest):
            content = self.originals.get(entry.digest)
            if content is not None:
                self.contents.add(entry.digest, [self.variables.masked(content)])

    def _store_file(self, path: str, entry: Entry, similar_to: str) -> Entry | None:
        """Store a file as it is now, and return its entry. A command in the background may have changed it again."""
        with SpooledTemporaryFile(PART_BYTES) as copy:
            digest = hashlib.sha256()
            try:
                with self.disk.open(path, is_link=entry.is_link) as file:
                    while part := file.read(min(PART_BYTES, entry.size - copy.tell())):
                        digest.update(part)
                        copy.write(part)
            except OSError as error:
                if error.errno not in REPLACED:
                    raise
                return None
            entry = Entry(entry.mode, digest.hexdigest(), copy.tell())
            if self.variables.cannot_mask(copy):
                return entry._replace(digest="")
            self.contents.add(entry.digest, self.variables.masked_parts(copy, entry.size), similar_to)
        return entry

    def _modified_ns(self, path: str) -> int:
        status = self.disk.status(path)
        return status.st_mtime_ns if status else 0
