import ast
from itertools import product

import pytest

from sessions_app.engine.db.locks import update_rows
from sessions_app.models import Delegation
from sessions_app.models.states import IllegalTransition
from tests.support.deployment import ROOT
from tests.support.rows import fresh, remote_call


def test_an_illegal_transition_names_both_states(layover, shop):
    with pytest.raises(IllegalTransition, match="from completed to running"):
        layover.run(shop.agent, "Done.").move("running")


@pytest.mark.usefixtures("db")
@pytest.mark.parametrize(("before", "after"), [*product(Delegation.State.values, repeat=2)])
def test_an_update_of_the_state_follows_the_table(before, after):
    delegation = remote_call(state=before).delegation

    update_rows(Delegation.objects.all(), state=after)

    assert fresh(delegation).state == (after if after in Delegation.TRANSITIONS[before] else before)


def test_no_state_is_written_past_the_tables():
    def writes_a_state(node):
        is_plain_write = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("update", "update_or_create")
        assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == "state"
        return assigned or (is_plain_write and any(keyword.arg == "state" for keyword in node.keywords))

    files = [path for path in (ROOT / "sessions_app").rglob("*.py") if path.parent.name != "migrations"]

    writers = {path.name for path in files if any(map(writes_a_state, ast.walk(ast.parse(path.read_text()))))}

    assert writers == {"states.py"}
