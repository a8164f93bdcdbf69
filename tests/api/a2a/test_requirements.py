"""`requirements.toml` accounts for every MUST of the specification."""

import ast
import tomllib
from pathlib import Path

import pytest

from tests.guards import ROOT, files_by_test

LISTED = tomllib.loads(Path(__file__).with_name("requirements.toml").read_text())
# Where the tests are in which Layover has each role.
PLACES = {
    "callee": ("tests/api/a2a/", "tests/site/test_a2a.py"),
    "caller": ("tests/features/remote/a2a/", "tests/features/remote/test_real_a2a.py"),
}


def test_every_section_with_a_must_is_tested_or_left_out_and_not_both():
    tested = {each for role in PLACES for title in LISTED[role] for each in title.partition(":")[0].split(", ")}
    untested = [*LISTED["for_others"].split(), *" ".join(LISTED["left_out"].values()).split()]

    assert sorted([*tested, *untested]) == sorted(LISTED["with_a_must"].split())


def test_the_manual_says_what_is_left_out():
    table = (ROOT / "docs/a2a.md").read_text().partition("## Left out")[2]

    assert [row for row in LISTED["left_out"] if f"\n| {row} |" not in table] == []


@pytest.mark.parametrize("role", PLACES)
def test_every_requirement_has_tests_of_its_role_that_assert_something(role):
    def is_sound(name):
        files = [file for file in files_by_test()[name] if str(file).startswith(PLACES[role])]
        nodes = (node for file in files for node in ast.walk(ast.parse((ROOT / file).read_text())))
        tests = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == name]
        return len(tests) == 1 and any(isinstance(node, ast.Assert) for node in ast.walk(tests[0]))

    assert all(LISTED[role].values())
    assert [name for tests in LISTED[role].values() for name in tests if not is_sound(name)] == []
