"""A disk may be lost between any two file operations of an advance, and no stored file is the worse for it."""

import shutil
from contextlib import closing, suppress
from itertools import count

import pytest
from django.db import transaction

from sdk_bridge.copilot.errors import TurnError
from sessions_app import engine
from sessions_app.agents import Sandbox
from sessions_app.features.workspaces.disk import Disk
from sessions_app.features.workspaces.local_copy import LocalCopy
from sessions_app.features.workspaces.variables import Variables
from sessions_app.features.workspaces.workspace import Workspace
from tests.support.coding import coder, repository

pytestmark = pytest.mark.no_runtime

FIRST = {"log": "", "kept": "kept"}
CHANGED = {"log": "012", "0": "0", "1": "1", "2": "2"}


class Machine:
    """Runs commands as an advance does, with no runtime. It loses its disk when `operations_left` reaches 0."""

    def __init__(self, turn, disk, origin):
        self.turn, self.disk, self.origin = turn, disk, origin
        self.operations_left = -1

    def count_operation(self):
        self.operations_left -= 1
        if self.operations_left == 0:
            self.disk.rename(self.disk.with_name(f"lost-{self.turn.pk}"))

    def append(self, text):
        """Run a command that appends to one file and makes another. Returns the folder."""
        checkout = self.origin and self.disk / "checkout"
        if checkout and not checkout.exists():
            shutil.copytree(self.origin, checkout)
        session, copy = self.turn.session, LocalCopy(self.turn.session_id, checkout)
        with closing(
            Workspace(self.turn, copy, [], Variables(session, Sandbox(), {}), transaction.atomic)
        ) as workspace:
            try:
                workspace.open(is_loaded=False, goes_on=False)
                workspace.begin_commands()
                with suppress(FileNotFoundError), (copy.folder / "log").open("a") as log:
                    log.write(text)
                    (copy.folder / text).write_text(text)
                workspace.capture()
            finally:
                with transaction.atomic():  # as a failed advance does too
                    workspace.flush()
            workspace.end_commands()
        return copy.folder


@pytest.mark.parametrize("moves", [False, True], ids=["on one disk", "after a move"])
@pytest.mark.parametrize("in_checkout", [False, True], ids=["own folder", "checkout"])
def test_a_command_counts_once_whenever_its_disk_is_lost(layover, configure, tmp_path, monkeypatch, in_checkout, moves):
    origin, directory = repository(tmp_path / "origin", FIRST) if in_checkout else None, Disk._directory
    if origin:
        shutil.rmtree(origin / ".git/hooks")  # only to copy less
    monkeypatch.setattr(Disk, "_directory", lambda *a, **k: machine.count_operation() or directory(*a, **k))
    agent = layover.use(coder())

    for moment in count(1):
        turn, disk = engine.start_session(agent, "-").turns.get(), tmp_path / str(moment)
        configure(WORKSPACES=disk / "workspaces")
        (machine := Machine(turn, disk, origin)).append("0")
        if moves:
            shutil.rmtree(disk)
        machine.operations_left = moment
        try:
            machine.append("1")
        except (TurnError, OSError):
            machine.append("1")
        if machine.operations_left > 0:
            break
        folder = machine.append("2")

        stored = {file.path: file.is_stored and file.data.decode() for file in turn.session.changed_files()}
        here = {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
        assert (stored, here) == (CHANGED, (FIRST if origin else {}) | CHANGED), moment
        assert not turn.session.folder_notices.exists(), moment
    assert moment > 5
