"""Removing from a worker's disk the folders that it no longer needs. A working folder is never removed."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sessions_app.engine.background import run_in_background
from sessions_app.engine.jobs import Service
from sessions_app.logs import logger
from sessions_app.models import Session

from .disk import remove_tree
from .local_copy import LocalCopy, State, records_folder, this_site, workspaces

ROUND_SECONDS = 10.0
IDLE_SECONDS = 3600.0  # after which a copy is removed, since it can be rebuilt
IDLE_CACHE_SECONDS = 24 * 3600.0
BATCH = 500


class Clearer(Service):
    """Removes spare folders on a thread of its own, so that a large one delays no sweep."""

    _thread: threading.Thread | None = None
    _due_at = 0.0

    def after_sweep(self) -> None:
        if time.monotonic() >= self._due_at and not (self._thread and self._thread.is_alive()):
            self._due_at = time.monotonic() + ROUND_SECONDS
            self._thread = run_in_background("layover-clear", clear_folders) if workspaces().is_dir() else None


def clear_folders() -> None:
    """Remove the local copies of deleted or idle sessions, and idle caches.

    Another site's copies stay, and so does an idle one with files that are not stored.
    """
    ids = iter({*_session_ids(workspaces()), *_session_ids(records_folder() / "sessions")})
    while batch := list(islice(ids, BATCH)):
        leases = dict(Session.objects.filter(pk__in=batch).values_list("pk", "lease_until"))
        for session_id in batch:
            copy = LocalCopy(session_id)
            if not (state := copy.read_state()):
                if session_id in leases and not leases[session_id]:  # its folder is older than these records
                    copy.save_state(State())
            elif state.site == this_site() and (session_id not in leases or _is_spare(copy, state, leases[session_id])):
                _discard(copy.folder, copy.records)
    for cache in records_folder().glob("folders/*"):
        if _idle_seconds(cache) > IDLE_CACHE_SECONDS:
            _discard(cache)
    for discarded in records_folder().glob("discarded/*"):
        try:
            remove_tree(discarded)
        except (OSError, RecursionError) as error:
            logger.warning("%s cannot be removed: %s", discarded, error)


def _is_spare(copy: LocalCopy, state: State, lease_until: object) -> bool:
    """Whether a copy is idle and can be rebuilt. One is needed while a command in a working folder awaits its undo."""
    is_needed = state.folder != str(copy.folder) and (copy.folder.exists() or (copy.records / "running").exists())
    return state.is_stored and not (lease_until or is_needed) and _idle_seconds(copy.state_file) > IDLE_SECONDS


def _discard(*paths: Path) -> None:
    """Move folders to `discarded` by an atomic rename, so that an advance finds each whole or not at all."""
    (discarded := records_folder() / "discarded").mkdir(exist_ok=True)
    for path in paths:
        with suppress(FileNotFoundError):
            path.chmod(0o700)
            path.rename(discarded / uuid.uuid4().hex)


def _session_ids(folder: Path) -> Iterator[uuid.UUID]:
    for path in folder.glob("*"):
        with suppress(ValueError):
            yield uuid.UUID(path.name)


def _idle_seconds(path: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0
