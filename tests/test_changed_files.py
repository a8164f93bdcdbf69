"""`Session.changed_files`, and diffs that the real git applies."""

import os
import random
import stat
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sessions_app.models import FileContent
from sessions_app.models.changed_file import MOST_BINARY_DIFF_BYTES, MOST_DIFF_LINES, as_bytes
from sessions_app.models.folder_history import Entry
from sessions_app.text.git_diff import Version, git_diff
from sessions_app.text.line_matching import LineMatcher
from tests.support.rows import ended_turn
from tests.support.snapshots import DIRECTORY, ODD_NAMES, UNSTORED, File, executable, link, snapshot

REGULAR = stat.S_IFREG | 0o644
LINES = b"".join(b"line %d\n" % number for number in range(40))
EDITS = {
    "added": (None, b"new\n"),
    "deleted": (b"old\n", None),
    "added empty": (None, b""),
    "deleted empty": (b"", None),
    "emptied": (b"old\n", b""),
    "filled": (b"", b"new\n"),
    "two hunks": (LINES, LINES.replace(b"line 3\n", b"").replace(b"line 30\n", b"thirty\nand more\n")),
    "loses its newline": (b"a\nb\n", b"a\nb"),
    "gains a newline": (b"a\nb", b"a\nb\n"),
    "never had one": (b"a\nb", b"c\nb"),
    "crlf": (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nc\r\n"),
    "to lf": (b"a\r\nb\r\n", b"a\nb\n"),
    "other breaks": (b"a\rb\x0cc\n", b"a\rB\x0cc\xe2\x80\xa8\n"),
    "latin-1": (b"caf\xe9\n", b"th\xe9\n"),
    "like a diff": (b"-- a/x\n", b"++ b/x\n@@ -1 +1 @@\n\\ No\n"),
    "mode": (b"\0binary", executable(b"\0binary")),
    "mode and text": (executable(b"a\n"), b"b\n"),
    "new script": (None, executable(b"#!/bin/sh\n")),
    "new link": (None, link(b"../else where")),
    "moved link": (link(b"a"), link(b"b")),
    "deleted link": (link(b"a"), None),
    "file to link": (b"same", link(b"same")),
    "link to file": (link(b"a"), b"text\n"),
    "new binary": (None, random.Random(1).randbytes(3000) + b"\0"),
    "changed binary": (b"\0old", executable(b"\0new")),
    "deleted binary": (b"\0old", None),
    "binary to text": (b"\0old", b"text\n"),
    "binary to link": (b"\0old", link(b"a")),
    "too many lines": (b"one\n", b"\n" * (MOST_DIFF_LINES + 1)),
}


@pytest.fixture
def session(db):
    return ended_turn().session


def only_file(session, before, after):
    snapshot(session, {"a.txt": (before, after)})
    [file] = session.changed_files()
    return file


def write(path, state):
    data, mode = File(state) if isinstance(state, bytes) else state
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(mode):
        path.symlink_to(os.fsdecode(data))
    else:
        path.write_bytes(data)
        path.chmod(stat.S_IMODE(mode))


def read_all(folder):
    def state(path):
        return path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & stat.S_IXUSR)

    return {each.relative_to(folder): state(each) for each in folder.rglob("*") if each.is_symlink() or each.is_file()}


def git_apply(session, folder):
    patch = as_bytes("".join(file.diff for file in session.changed_files()))
    environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    return subprocess.run(["git", "apply"], input=patch, cwd=folder, env=environment, capture_output=True)


def test_the_list_has_the_net_changes_by_path_without_directories_or_gits_files(session):
    assert session.changed_files() == []
    first = {"z": (b"1", b"2"), "back": (b"1", b"2"), "brief": (None, b"1"), "src": (None, DIRECTORY)}
    snapshot(session, first | {".git/HEAD": (b"1", b"2"), "lib/.git": (None, b"1"), ".gitignore": (None, b"1")})
    assert [file.path for file in session.changed_files()] == [".gitignore", "back", "brief", "z"]

    second = {"z": (b"2", executable(b"33")), "back": (b"2", b"1"), "brief": (b"1", None), "big": (None, UNSTORED)}
    snapshot(session, second | {"was-file": (b"123", DIRECTORY), "was-folder": (DIRECTORY, link(b"z"))})

    assert [(f.path, f.status, f.mode, f.size, f.is_link, f.is_stored) for f in session.changed_files()] == [
        (".gitignore", "added", 0o644, 1, False, True),
        ("big", "added", 0o644, 2**31, False, False),
        ("was-file", "deleted", 0o644, 3, False, False),
        ("was-folder", "added", 0o777, 1, True, True),
        ("z", "modified", 0o755, 2, False, True),
    ]


@pytest.mark.both_databases
def test_content_is_read_only_when_asked_for_and_snapshots_only_once(session, django_assert_num_queries):
    snapshot(session, {"a": (b"old", b"\0\xffnew")})

    with django_assert_num_queries(3) as queries:
        session.changed_files().clear()
        [file] = session.changed_files()

    assert "filecontent" not in str(queries.captured_queries)
    assert file.data == b"\0\xffnew"


@pytest.mark.parametrize(
    ("after", "words"), [(None, "was deleted"), (UNSTORED, "MAX_FOLDER_BYTES"), (Entry(REGULAR, "f", 1), "not stored")]
)
def test_data_that_is_not_stored_raises(session, after, words):
    with pytest.raises(LookupError, match=words):
        _ = only_file(session, b"old", after).data


def test_git_applies_the_diffs_of_every_kind_of_change_and_name(session, tmp_path):
    changes = EDITS | {
        f"{kind}/{name}": EDITS[kind] for name in ODD_NAMES for kind in ("added", "mode", "crlf", "new binary")
    }
    changes |= dict.fromkeys(ODD_NAMES, EDITS["deleted empty"])
    changes = {f"{path} alone" if path in EDITS else path: states for path, states in changes.items()}
    for path, states in changes.items():
        for side, state in zip(("before", "after"), states, strict=True):
            if state is not None:
                write(tmp_path / side / path, state)
    passed_over = b"a", File(b"a", stat.S_IFREG | 0o600)
    snapshot(session, changes | {f"{path}.private": passed_over for path in changes})

    done = git_apply(session, tmp_path / "before")

    assert done.returncode == 0, done.stderr
    assert read_all(tmp_path / "before") == read_all(tmp_path / "after")


def test_a_diff_has_three_lines_of_context(session):
    assert only_file(session, LINES, LINES.replace(b"line 20\n", b"twenty\n")).diff == (
        "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -18,7 +18,7 @@\n"
        " line 17\n line 18\n line 19\n-line 20\n+twenty\n line 21\n line 22\n line 23\n"
    )


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (None, Entry(REGULAR, "f", MOST_BINARY_DIFF_BYTES + 1), "it is too large to compare, at more than 8 MiB"),
        (b"text", UNSTORED, "it is not stored"),
        (Entry(REGULAR, size=9), b"text", "its earlier content is not stored"),
        (Entry(REGULAR, "f", 9), b"text", "its earlier content is not stored"),
    ],
)
def test_a_change_without_a_diff_says_why_and_git_applies_no_patch_with_it(session, tmp_path, before, after, reason):
    snapshot(session, {"a.txt": (before, after), "0": (None, b"new\n"), "z": (None, b"new\n")})
    if before:
        write(tmp_path / "a.txt", b"text")

    done = git_apply(session, tmp_path)

    assert session.changed_files()[1].diff.startswith(f"No diff of a.txt: {reason}.\n")
    assert done.returncode and b"a.txt" in done.stderr and {each.name for each in tmp_path.iterdir()} <= {"a.txt"}


def test_permissions_that_git_does_not_keep_get_one_line(session):
    file = only_file(session, b"text", File(b"text", stat.S_IFREG | 0o600))

    assert file.diff == "No diff of a.txt: only its permissions changed, from 644 to 600.\n"


def test_stored_content_may_differ_in_length_since_secrets_are_replaced(session):
    snapshot(session, {"a.txt": (b"key=1", b"key=2"), "b.txt": (None, b"key=2")})
    snapshot(other := ended_turn().session, {"marked": (None, b"key=[redacted:KEY]\n")})
    FileContent.objects.filter(session=session).update(data=FileContent.objects.get(session=other).data)
    rotated, added = session.changed_files()

    assert (added.size, added.data) == (5, b"key=[redacted:KEY]\n")
    assert added.diff.endswith("+key=[redacted:KEY]\n")
    assert rotated.diff == "No diff of a.txt: it differs only in secrets, which are not stored.\n"


@given(*[st.lists(st.sampled_from([b"%d" % number for number in range(8)]), max_size=30)] * 2)
def test_the_matched_lines_are_equal_and_in_order(old, new):
    rebuilt, taken = [], []
    for change, old_start, old_end, new_start, new_end in LineMatcher(old, new).get_opcodes():
        rebuilt += old[old_start:old_end] if change == "equal" else new[new_start:new_end]
        taken += old[old_start:old_end]

    assert (taken, rebuilt) == (old, new)


def test_scattered_edits_of_a_long_repetitive_file_give_only_their_lines():
    old = b"".join(b'"p%d": {\n  "dev": true,\n  "version": 1\n},\n' % number for number in range(5000))
    new = old.replace(b'00": {\n  "dev": true', b'00": {\n  "dev": false')

    diff = git_diff(b"lock", Version(REGULAR, old), Version(REGULAR, new))

    assert (diff.count(b"\n- "), diff.count(b"\n+ "), diff.count(b"\n@@")) == (49, 49, 49)


@pytest.mark.parametrize("different_lines", [2, 1000])
def test_long_texts_with_no_unique_line_are_compared_in_bounded_time(different_lines):
    lines, choices = [b"%d\n" % number for number in range(different_lines)], random.Random(1).choices
    old, new = (Version(REGULAR, b"".join(choices(lines, k=MOST_DIFF_LINES))) for _ in range(2))
    start = time.process_time()

    diff = git_diff(b"noise", old, new)

    assert time.process_time() - start < 5
    assert diff.count(b"\n-") == diff.count(b"\n+") > 1000
