"""The example's stand-in CI applies any change that a session can make, and confines it."""

import socket
from base64 import b64encode
from textwrap import indent

import pytest

from examples.coder.coder.stand_ins import runner
from tests.support.coding import contents
from tests.support.repositories import write

pytestmark = pytest.mark.programs


def file(text, mode=0o644):
    return {"base64": b64encode(text.encode()).decode(), "mode": mode}


def checking(code):
    """Return changes that add a test with this body."""
    head = "import os, socket, time, unittest\nclass Test(unittest.TestCase):\n  def test(self):\n"
    return {"test_it.py": file(head + indent(code, "    "))}


@pytest.fixture
def repository(tmp_path):
    return write(tmp_path / "repository", {"kept": "kept", "old": "old", "folder/file": "", "file": ""})


def test_files_are_added_changed_and_deleted_in_a_copy(repository):
    before = contents(repository)
    changes = {"old": file("new", 0o4755), "folder/file": None, "folder": file(""), "file": None, "file/in": file("")}
    code = """
assert (open("kept").read(), open("old").read(), os.stat("old").st_mode) == ("kept", "new", 0o100755)
assert os.path.isfile("folder") and os.path.isfile("file/in")
"""

    outcome = runner.run_tests(repository, changes | checking(code))

    assert outcome["passed"] and "Ran 1 test" in outcome["log"], outcome["log"]
    assert contents(repository) == before


@pytest.mark.parametrize("path", ["{}", "../../../../../../../..{}", "folder/../../../../../../..{}"])
def test_a_path_that_leads_out_fails_the_build(repository, tmp_path, path):
    outcome = runner.run_tests(repository, {path.format(tmp_path / "outside"): file("x")})

    assert not outcome["passed"] and "is outside the repository" in outcome["log"]
    assert not (tmp_path / "outside").exists()


def test_the_tests_reach_no_file_variable_or_server_of_the_site(repository, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
assert "MODEL_KEY" not in os.environ and not os.path.exists({str(repository)!r})
self.assertRaises(OSError, open, "kept", "w")
self.assertRaises(OSError, socket.create_connection, {server.getsockname()})
"""
        outcome = runner.run_tests(repository, checking(code))

    assert outcome["passed"] and "Ran 1 test" in outcome["log"], outcome["log"]


def test_tests_that_hang_are_stopped(repository, monkeypatch):
    monkeypatch.setattr(runner, "TIMEOUT_SECONDS", 0.3)

    outcome = runner.run_tests(repository, checking("time.sleep(600)"))

    assert outcome == {"passed": False, "log": "The tests were stopped after 0.3 s."}


def test_without_bubblewrap_no_test_is_run(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    outcome = runner.run_tests(repository, checking("pass"))

    assert not outcome["passed"] and "could not be run" in outcome["log"] and "bwrap" in outcome["log"]
