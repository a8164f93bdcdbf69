"""All the changed files of a session, as of its last snapshot."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, lru_cache
from operator import attrgetter
from uuid import UUID

from .changed_file import ChangedFile, id_of
from .folder import FolderSnapshot
from .folder_history import Entry, FolderHistory

CACHED_SESSIONS = 4  # in each process. Pages, diffs and live updates would each join all of the snapshots again.

path_of = attrgetter("path")


class FolderChanges:
    """The changed files sorted by path, without directories and git's own files. Threads share it, and only read."""

    def __init__(self, session_id: UUID, history: FolderHistory) -> None:
        self.files = tuple(sorted(_changed_files(session_id, history), key=path_of))
        self.base_commit, self.commit = (history.last.base_commit, history.last.commit) if history.last else ("", "")
        self._paths = list(history.states)

    def find(self, file_id: str) -> ChangedFile | None:
        place = self.place_after(file_id)
        return self.files[place - 1] if place and self.files[place - 1].id == file_id else None

    def place_after(self, file_id: str) -> int | None:
        """Return the index of the file after this one, which may have been changed back. None if it never changed."""
        path = self._paths_by_id.get(file_id)
        return None if path is None else bisect_right(self.files, path, key=path_of)

    @cached_property
    def _paths_by_id(self) -> dict[str, str]:
        return {id_of(path): path for path in self._paths}


def folder_changes(session_id: UUID) -> FolderChanges:
    stamp = last_snapshot_stamp(session_id)
    return _cached(session_id, stamp) if stamp else FolderChanges(session_id, FolderHistory())


def last_snapshot_stamp(session_id: UUID) -> tuple[int, datetime] | None:
    """Return a value that changes with each snapshot. The id alone may be used again after a rollback."""
    return FolderSnapshot.objects.filter(session=session_id).values_list("pk", "created_at").last()


@lru_cache(CACHED_SESSIONS)
def _cached(session_id: UUID, stamp: object) -> FolderChanges:
    return FolderChanges(session_id, FolderHistory.of(session_id))


def _changed_files(session_id: UUID, history: FolderHistory) -> Iterable[ChangedFile]:
    for path, change in history.net_changes().items():
        before, after = _unless_directory(change.before), _unless_directory(change.after)
        if (before or after) and "/.git/" not in f"/{path}/":
            yield ChangedFile(session_id, path, before, after)


def _unless_directory(entry: Entry | None) -> Entry | None:
    return None if entry and entry.is_directory else entry
