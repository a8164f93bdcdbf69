import ast
from itertools import product

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from sessions_app.engine.db.statements import updated
from sessions_app.models import Delegation
from sessions_app.models.states import IllegalTransition
from tests.support.deployment import ROOT
from tests.support.rows import fresh, remote_call
from tests.support.shop import past


def test_an_illegal_transition_names_both_states(layover, shop):
    with pytest.raises(IllegalTransition, match="from completed to running"):
        layover.run(shop.agent, "Done.").move("running")


@pytest.mark.django_db
@pytest.mark.parametrize(("before", "after"), [*product(Delegation.State.values, repeat=2)])
def test_an_update_of_the_state_follows_the_table(before, after):
    delegation = remote_call(state=before).delegation

    updated(Delegation.objects.all(), state=after)

    assert fresh(delegation).state == (after if after in Delegation.TRANSITIONS[before] else before)


def test_no_state_is_written_past_the_tables():
    def writes_a_state(node):
        is_plain_write = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("update", "update_or_create")
        assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == "state"
        return assigned or (is_plain_write and any(keyword.arg == "state" for keyword in node.keywords))

    files = [path for path in (ROOT / "sessions_app").rglob("*.py") if path.parent.name != "migrations"]

    writers = {path.name for path in files if any(map(writes_a_state, ast.walk(ast.parse(path.read_text()))))}

    assert writers == {"states.py"}


@pytest.mark.django_db(transaction=True)
def test_the_migration_gives_released_delegations_their_states():
    expected = {
        remote_call(due_at=past()).pk: "unsent",
        remote_call(remote_session_id="far").pk: "started",
        remote_call(remote_session_id="far", due_at=past()).pk: "ending",
        remote_call(remote_session_id="far", lease_until=past()).pk: "ending",
        remote_call(remote_session_id="far").pk: "ended",
        remote_call().pk: "ended",
    }
    for delegation in Delegation.objects.filter(pk__in=list(expected)[2:]):
        delegation.call.move("settled")
    latest = MigrationExecutor(connection).loader.graph.leaf_nodes("sessions_app")

    for target in ([("sessions_app", "0002_gateway")], latest):
        MigrationExecutor(connection).migrate(target)

    assert dict(Delegation.objects.values_list("pk", "state")) == expected
