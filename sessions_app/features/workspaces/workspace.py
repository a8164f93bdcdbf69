"""A session's folder during one advance: restored before the model goes on, and stored with each command's result."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from django.db import transaction

from sdk_bridge.copilot.confinement.shell import stop_commands
from sdk_bridge.copilot.errors import TurnError
from sessions_app.logs import logger
from sessions_app.models import FolderNotice, FolderSnapshot, Turn, printable
from sessions_app.models.file_contents import FileContents
from sessions_app.models.folder_history import Change, Changes, FolderHistory, pack
from sessions_app.redaction import without_secrets

from . import notices
from .capture import Capture
from .checkout import OBJECTS, commit_at, is_gits, objects_written_since
from .disk import Disk
from .local_copy import LocalCopy, State
from .notices import Notice
from .restore import Entries, Restore, pair
from .running_commands import RunningCommands
from .scanner import Index, Scanner, changed_paths, entry_in
from .variables import Variables

Fenced = Callable[[], AbstractContextManager[None]]  # a transaction in which the session's lease is held


def store_notice(turn: Turn, notice: Notice) -> FolderNotice:
    text = printable(without_secrets(notice.text))
    row = FolderNotice.objects.create(session_id=turn.session_id, turn=turn, code=notice.code, text=text)
    logger.log(logging.WARNING if row.is_problem else logging.INFO, "session=%s %s", turn.session_id, text)
    return row


class Workspace:
    """Restores a copy of a folder, and captures its changes. `flush` stores those in a result's transaction."""

    def __init__(self, turn: Turn, copy: LocalCopy, hidden: list[Path], variables: Variables, fenced: Fenced) -> None:
        self.copy, self.variables, self._turn, self._fenced = copy, variables, turn, fenced
        self.history = FolderHistory.of(turn.session_id)
        self._scanner = Scanner(copy, hidden, lambda path: bool(self._running) or path in self.history.states)
        self._contents = FileContents(turn.session_id)
        state = copy.read_state() if copy.folder.is_dir() else None
        self._is_new = not state or state.folder != str(copy.folder)
        self._state = State(folder=str(copy.folder)) if self._is_new or not state else state
        self._running = RunningCommands.find(copy.records)
        if self._running and self._is_new:
            self._running.end()
            self._running = None
        self._snapshots: list[FolderSnapshot] = []
        self._notices: list[Notice] = []
        self._root: int | None = None
        self._edited: list[str] = []  # the files that are being edited, if nothing else is at work
        self.uncaptured: set[str] = set()  # the ids of the calls that have ended with changes since the last capture

    def open(self, *, is_loaded: bool, goes_on: bool) -> None:
        """Bring the folder to the state in which the session's last step left it.

        With `is_loaded`, this worker took that step and its commands may still run. With `goes_on`, it just did.
        """
        if self._running and not is_loaded:
            stop_commands(str(self._turn.session_id))
        if self._is_new or not self._ran_last:
            self.copy.remove_scratch()  # what is missing misleads less than what is out of date
        self.copy.make_folders(self._turn.session.agent)
        self._root = os.open(self.copy.folder, os.O_RDONLY)
        if not self._is_new and (goes_on or (self._running and is_loaded)):
            return
        if self._running and self._ran_last and not self._running.in_foreground:
            self.capture()  # what commands in the background wrote before the session was unloaded
            self._save()
        with self._scanner.reading() as disk:
            self._restore(disk)
            if self._is_new and self.copy.is_own:
                self._adopt(disk, self._scanner.scan(disk, ()))
            if str(self.copy.folder) not in self.history.folders:
                self._record(disk, {})
        self._save()

    def close(self) -> None:
        if self._root is not None:
            os.close(self._root)
            self._root = None

    def begin_commands(self, edited: Iterable[str] = ()) -> None:
        """Note what the folder holds, just before built-in tools that may change it. Call `flush` next.

        If each of them edits one file, `edited` has their paths, which may spare `capture` a scan.
        """
        folder = self.copy.folder
        self._edited = [] if self._running else [os.path.relpath(folder / path, folder) for path in edited]
        if self._running:
            self._running.in_foreground = True
            self._running.save()
            return
        with self._scanner.reading() as disk:
            before = self._scan(disk)
            if self.copy.is_own:
                self._adopt(disk, before)
            if not self._ran_last:
                self._record(disk, {}, ran_here=True)
        self._running = RunningCommands.begin(self.copy.records, before)

    def show_life(self) -> None:
        if self._running:
            self._running.show_life()

    def has_changes(self) -> bool:
        """Whether `capture` would find any changes."""
        with self._scanner.reading() as disk:
            return bool(self._running and changed_paths(self._running.before, self._scan(disk)))

    def capture(self) -> None:
        """Store the contents of what has changed since `begin_commands`, or since the last capture."""
        if not (running := self._running):
            return
        self._raise_if_lost()
        with self._scanner.reading() as disk:
            edited, self._edited = self._edited, []
            now = self._scanner.after_edits(disk, running.before, edited) or self._scan(disk)
            paths = [*changed_paths(running.before, now), *self._unstored_here(now)]
            found = {path: Change(entry_in(running.before, path), entry_in(now, path)) for path in paths}
            if not self.copy.is_own and any(map(is_gits, found)):
                objects = set(objects_written_since(disk, running.began_ns)) - self.history.states.keys()
                found |= {path: Change(None, self._scanner.look(disk, path)) for path in objects}
            stored = self._store(disk, found)
        for path in (path for path in paths if path not in stored or stored[path].after != entry_in(now, path)):
            now.pop(path, None)  # it was not stored as the scan found it, so the next capture must look at it again
            if entry := stored[path].after if path in stored else entry_in(running.before, path):
                now[path] = None, (entry.mode, entry.digest, entry.size)
        running.before = now
        self.uncaptured.clear()

    def flush(self) -> None:
        """Store the snapshots and notices. Call it in a fenced transaction."""
        for snapshot in self._snapshots:
            snapshot.pk = None  # an earlier transaction may have been rolled back
            snapshot.save()
        for notice in self._notices:
            store_notice(self._turn, notice)
        if self._snapshots or self._notices:
            transaction.on_commit(self._note_stored, robust=True)

    def end_commands(self, *, has_background: bool = False) -> None:
        """Note that no command's result is still to come. Call it once their changes are committed."""
        if self._running and has_background:
            self._running.in_foreground = False
            self._running.save()
        elif self._running:
            self._running.end()
            self._running = None

    @property
    def _ran_last(self) -> bool:
        """Whether the session's last commands ran in this copy."""
        return not self.history.last or self.history.last.copy_id == self._state.id

    def _save(self) -> None:
        if self._snapshots or self._notices:
            with self._fenced():
                self.flush()
        else:
            self._note_stored()
        self.end_commands()

    def _note_stored(self) -> None:
        self._snapshots, self._notices = [], []
        self._state.snapshot, self._state.is_stored = self.history.number, not self._unstored()
        self.copy.save_state(self._state)

    def _restore(self, disk: Disk) -> None:
        restore = Restore(
            disk, self._scanner, self.history, self._state, self._contents, self.variables, self.copy.is_own
        )
        told = restore.run(self._to_undo(disk))
        commit = "" if self.copy.is_own else commit_at(disk)
        self._raise_if_lost()
        self._notices += told
        problems = FolderNotice.objects.filter(session=self._turn.session_id, code=notices.Code.NOT_REBUILT)
        if restore.has_rebuilt and problems.unmended().exists():
            self._notices.append(notices.REBUILT)
        self._store(disk, {path: Change(None, found) for path, found in restore.changed_outside.items()})
        self._state.commit = commit

    def _to_undo(self, disk: Disk) -> Entries:
        if not (running := self._running):
            return {}
        paths = changed_paths(running.before, self._scan(disk))
        undone = (path for path in paths if self.copy.is_own or running.may_have_changed(disk, path))
        return {path: entry_in(running.before, path) for path in undone}

    def _scan(self, disk: Disk) -> Index:
        index = self._scanner.scan(disk, (path for path in self.history.states if not OBJECTS.match(path)))
        self._raise_if_lost()
        return index

    def _adopt(self, disk: Disk, index: Index) -> None:
        """Store the files that something else has put into the session's own folder."""
        self._store(
            disk, {path: Change(None, entry_in(index, path)) for path in index.keys() - self.history.states.keys()}
        )

    def _store(self, disk: Disk, found: Changes) -> Changes:
        """Store these changes, and return them as they were stored."""
        if not found:
            return {}
        unstored = self._unstored()
        capture = Capture(disk, self._contents, self._scanner.originals, self.variables, self.history.latest())
        changes = capture.store(found)
        self._raise_if_lost()
        if changes:
            self._record(disk, changes)
        for path, (_, after) in capture.changes.items():
            self._state.told.pop(path, None)
            self._state.stand_ins.pop(path, None)
            if after and after.lacks_content:
                self._state.stand_ins[path] = pair(after, found[path].after)
        if (now_unstored := self._unstored()) - unstored:
            self._notices.append(notices.not_stored(now_unstored))
        elif unstored and not now_unstored:
            self._notices.append(notices.STORED_AGAIN)
        return capture.changes

    def _record(self, disk: Disk, changes: Changes, *, ran_here: bool = False) -> None:
        """Add a snapshot with these changes to the history. `flush` stores it."""
        last, commit = self.history.last, "" if self.copy.is_own else commit_at(disk)
        self._raise_if_lost()
        is_same_base = last and self._state.commit in self.history.commits
        snapshot = FolderSnapshot(
            session_id=self._turn.session_id,
            number=self.history.number + 1,
            changes=pack(changes),
            folder=str(self.copy.folder),
            copy_id=last.copy_id if last and not ran_here else self._state.id,
            base_commit=last.base_commit if last and is_same_base else self._state.commit,
            commit=commit,
        )
        self._state.commit = commit
        self.history.add(snapshot)
        self._snapshots.append(snapshot)

    def _unstored(self) -> set[str]:
        return {path for path, states in self.history.states.items() if states[-1] and states[-1].lacks_content}

    def _unstored_here(self, index: Index) -> list[str]:
        """Return the files that did not fit before, and that this copy has. They may fit now."""
        return [path for path in self._unstored() if path in index and path in self._state.stand_ins]

    def _raise_if_lost(self) -> None:
        """Fail the advance if the folder has been removed or replaced since `open`.

        Call it between reading the folder and keeping what was read, since a lost folder reads as an empty one.
        """
        assert self._root is not None
        if not (self.copy.folder.is_dir() and os.path.samestat(os.fstat(self._root), self.copy.folder.stat())):
            raise TurnError("The session's folder was removed while it was in use.", transient=True)
