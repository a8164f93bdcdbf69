"""The list of guards matches the source. `make guards` shows that their tests can fail."""

import ast

import pytest

from tests.support.points import SOURCE, marked_points, own_lines, points_in

from . import GUARDS, ROOT, files_by_test
from .edits import edit_for, name_of

LOCKS = {"lock_session", "lock_parent", "lock_key", "locked", "select_for_update", "skipping_locked", "update_unlocked"}


def test_every_mark_is_listed_and_every_guard_has_one_test():
    assert {point.name for point in marked_points()} - GUARDS.keys() == set()
    assert [name for name, guard in GUARDS.items() if len(files_by_test()[guard["test"]]) != 1] == []


def test_taking_out_each_guard_changes_the_code_and_leaves_valid_python():
    for name, guard in GUARDS.items():
        file, text = edit_for(name, guard)
        before = (ROOT / file).read_text() if (ROOT / file).exists() else ""
        assert ast.dump(ast.parse(text)) != ast.dump(ast.parse(before)), name


@pytest.mark.parametrize("wrong", [{"drop": "gone"}, {"never": "gone"}, {"swap": "gone", "with": "nothing"}])
def test_a_part_that_the_statement_no_longer_has_is_reported(wrong):
    with pytest.raises(AssertionError, match=r"the fence.*leases.py:\d+: .* has no gone"):
        edit_for("the fence", wrong)


def test_a_mark_may_stand_above_its_statement_or_on_any_of_its_lines(tmp_path):
    (path := tmp_path / "marked.py").write_text(
        "def verb():\n  if a:  # guard: end\n    # guard: above\n    b(\n      c,  # guard: inside\n    )\n"
    )

    assert {point.name: point.statement.lineno for point in points_in(path)} == {"end": 2, "above": 4, "inside": 4}


def test_every_lock_on_a_row_is_marked():
    def locks_in(path):
        calls = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call))
        return [call for call in calls if name_of(call.func) in LOCKS]

    marked = {(point.path, line) for point in marked_points() for line in own_lines(point.statement)}
    locks = {(path, call.lineno) for path in SOURCE.rglob("*.py") for call in locks_in(path)}

    assert locks
    assert locks - marked == set()
