"""A worker clears the folders that it no longer needs, and no others."""

import os
import uuid
from datetime import timedelta

import pytest
from django.utils import timezone

from sessions_app.conf import options
from sessions_app.engine.prune import prune
from sessions_app.features.workspaces import clearing
from tests.support.coding import bash, coder, own_folder, results
from tests.support.repositories import write
from tests.support.waiting import eventually


def left():
    return sorted(path.name for path in options().WORKSPACES.rglob("*") if not path.is_dir())


def prune_all():
    list(prune(timezone.now() + timedelta(days=1), 100))


@pytest.fixture
def much_later():
    def much_later():
        for path in options().WORKSPACES.glob(".layover/*/**/*"):
            os.utime(path, (0, 0))
        clearing.clear_folders()

    return much_later


def test_a_pruned_sessions_folder_home_and_records_go(layover):
    layover.run(coder(), bash("mkdir d; touch d/file ~/file $TMPDIR/file; chmod 0 d ~ ."), "Done.")
    clearing.clear_folders()
    assert left()

    prune_all()
    clearing.Clearer(layover.worker).after_sweep()

    eventually(lambda: not list(options().WORKSPACES.glob(".layover/*/*")) and not left())


def test_an_idle_copy_goes_and_is_rebuilt_when_it_is_needed(layover, much_later):
    turn = layover.run(coder(), bash("echo one > file"), "Done.")

    much_later()
    assert not left()

    layover.run(turn.session, bash("cat file"), "Done.")
    assert results(layover)[-1] == "one"


def test_an_idle_copy_stays_while_it_has_files_that_are_not_stored(layover, configure, much_later):
    configure(MAX_FOLDER_BYTES=10)
    turn = layover.run(coder(), bash("seq 100 > file"), "Done.")

    much_later()

    assert (own_folder(turn) / "file").exists()


def test_a_working_folder_stays_and_its_cache_goes(layover, tmp_path, much_later):
    folder = write(tmp_path / "checkout", {"file": "x"})
    layover.run(coder(working_folder=lambda session: folder), bash("touch new"), "Done.")
    prune_all()

    much_later()

    assert (left(), sorted(path.name for path in folder.iterdir())) == ([], ["file", "new"])


def test_another_sites_folders_stay(layover, monkeypatch, much_later):
    turn = layover.run(coder(), bash("touch file"), "Done.")
    write(options().WORKSPACES, {f"{uuid.uuid4()}/unknown": "x"})
    prune_all()
    monkeypatch.setattr(clearing, "this_site", lambda: "another")

    much_later()

    assert (own_folder(turn) / "file").exists() and "unknown" in left()


def test_a_folder_from_before_files_were_stored_stays_until_its_session_goes(layover, much_later):
    turn = layover.run(coder(builtin_tools=[]), "Done.")
    write(own_folder(turn), {"old": "x"})

    much_later()
    much_later()
    assert "old" in left()

    prune_all()
    clearing.clear_folders()
    assert not left()
