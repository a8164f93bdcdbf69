"""The part of a session's page about its folder: the changed files, and the notices."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models import Max

from sessions_app.models import ChangedFile, FolderNotice, Session
from sessions_app.models.folder_changes import folder_changes, last_snapshot_stamp, path_of
from sessions_app.text.formatting import plain_path

MOST_ROWS = 60
NOTICES_SHOWN = 10


@dataclass(frozen=True)
class Row:
    """One changed file, or a folder that stands for all of the changed files in it."""

    path: str  # a folder's ends with "/"
    files: range  # their indexes in the sorted list

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")


def facts_of_folder(session: Session) -> list[Any]:
    """Return values that change whenever `folder_of` would."""
    return [last_snapshot_stamp(session.pk), session.folder_notices.aggregate(Max("id"))]


def folder_of(session: Session) -> dict[str, Any]:
    changes, notices = folder_changes(session.pk), list(session.folder_notices.reverse()[:NOTICES_SHOWN])
    latest = session.folder_notices.unmended().values("code").annotate(last=Max("pk")).values("last")
    rows = _outline(changes.files)
    return {
        "file_count": len(changes.files),
        "rows": [
            {"folder": plain_path(row.path), "count": len(row.files)}
            if row.is_folder
            else {"file": changes.files[row.files[0]]}
            for row in rows
        ],
        "is_abridged": len(rows) < len(changes.files),
        "commits": (changes.base_commit, changes.commit) if changes.commit not in ("", changes.base_commit) else None,
        "notices": notices[::-1],
        "earlier_notices": session.folder_notices.count() - NOTICES_SHOWN if len(notices) == NOTICES_SHOWN else 0,
        "problems": list(FolderNotice.objects.filter(pk__in=latest)) if notices else [],
    }


def _outline(files: Sequence[ChangedFile]) -> list[Row]:
    """Fit the files into `MOST_ROWS` rows. The smallest folders are opened first, so `node_modules` hides nothing."""
    rows = set(islice(_children(files, Row("", range(len(files)))), MOST_ROWS))
    closed = {row for row in rows if row.is_folder}
    while closed:
        closed.remove(folder := min(closed, key=lambda row: (len(row.files), row.path)))
        children = list(islice(_children(files, folder), MOST_ROWS + 1))
        if len(rows) - 1 + len(children) <= MOST_ROWS:
            rows = rows - {folder} | set(children)
            closed |= {row for row in children if row.is_folder}
    return sorted(rows, key=path_of)


def _children(files: Sequence[ChangedFile], folder: Row) -> Iterator[Row]:
    start = folder.files.start
    while start < folder.files.stop:
        name, slash, _ = files[start].path.removeprefix(folder.path).partition("/")
        # "0" follows "/", so it sorts just after all that is in a subfolder.
        end = bisect_left(files, f"{folder.path}{name}0", start, key=path_of) if slash else start + 1
        yield Row(folder.path + name + slash, range(start, end))
        start = end
