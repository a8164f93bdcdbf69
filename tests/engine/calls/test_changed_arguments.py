"""An approver changes the arguments, and approves."""

from datetime import date
from typing import Annotated

import pytest
from pydantic import Field

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Deny, tool
from tests.support import clis
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, expire, unload

no_runtime = pytest.mark.no_runtime


@pytest.mark.parametrize("version", clis.EVERY, indirect=True)
@pytest.mark.parametrize("restored", [False, True])
def test_the_tool_runs_with_the_new_arguments_the_model_is_told_and_both_are_kept(layover, shop, restored):
    turn = layover.run(shop.agent, call("refund", cents=900))
    if restored:
        unload(layover)

    engine.approve(turn.calls.get(), arguments={"cents": 500}, actor="ana")

    assert (layover.resume(turn).state, shop.ran) == ("completed", [500])
    read = layover.model.requests[-1].text.replace("\\", "")
    assert 'changed its arguments to {"cents": 500}' in read
    assert "<refunded 500>" in read
    assert [(each.kind, each.arguments["cents"]) for each in turn.calls.all()] == [("permission", 900), ("tool", 500)]


def test_the_same_arguments_are_no_change(layover, shop):
    turn = layover.run(shop.agent, call("refund", cents=900))

    engine.approve(turn.calls.get(), arguments={"cents": 900})
    layover.resume(turn)

    assert layover.model.requests[-1].results == ["<refunded 900>"]


@no_runtime
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cents": "lots"}, "cents: Input should be a valid integer"),
        ({"cents": True}, "cents: True is not of type 'integer'"),
        ({"cents": "5"}, "cents: '5' is not of type 'integer'"),
        ({}, "cents: Field required"),
        ({"cents": 1, "to": "me"}, "to: Extra inputs"),
        ([1], "expected a JSON object"),
        ({"cents": float("nan")}, "not JSON"),
        ({"cents": 5000}, "rule denies these arguments. Too much."),
    ],
)
def test_arguments_that_the_model_could_not_have_used_are_refused(layover, shop, arguments, cause):
    def rule(request):
        return Deny("Too much.") if request.arguments["cents"] > 1000 else None

    layover.use(agent_with(*shop.agent.tools, approval_rule=rule))
    approval = parked_call("permission", "refund", arguments={"cents": 900})

    with pytest.raises(engine.InvalidInput, match=cause):
        engine.approve(approval, arguments=arguments)

    assert fresh(approval).state == "pending"


@no_runtime
def test_all_that_fits_the_tool_is_taken(layover):
    @tool(needs_approval=True)
    def pay(
        euros: Annotated[float, Field(multiple_of=0.01)],
        to: Annotated[str, Field(pattern=r"^\p{L}+$")],
        on: date | None,
    ):
        """Pay."""

    layover.use(agent_with(pay))
    approval = parked_call("permission", "pay", arguments={"euros": 9})

    engine.approve(approval, arguments={"euros": 19.99, "to": "Zoë", "on": "2027-01-02"})

    assert fresh(approval).status == "approved"


@no_runtime
@pytest.mark.parametrize(("fields", "cause"), [({"builtin": True}, "cannot be changed"), ({}, "does not declare bash")])
def test_a_change_that_cannot_be_checked_or_passed_on_is_refused(layover, fields, cause):
    with pytest.raises(engine.Conflict, match=cause):
        engine.approve(parked_call("permission", "bash", **fields), arguments={"command": "ls"})


@no_runtime
@pytest.mark.parametrize(
    ("body", "status", "cents"),
    [
        ({"arguments": {"cents": 5}}, 200, [900, 5]),
        ({"arguments": {"cents": "lots"}}, 400, [900]),
        ({"args": {"cents": 5}}, 400, [900]),
        ({"arguments": None}, 400, [900]),
        ("", 200, [900, 900]),
    ],
)
def test_over_rest_a_change_is_checked(layover, shop, api, body, status, cents):
    layover.use(shop.agent)
    approval = parked_call("permission", "refund", arguments={"cents": 900})

    assert api.post(f"/api/v1/calls/{approval.pk}/approve", body).status_code == status
    assert [each.arguments["cents"] for each in approval.turn.calls.all()] == cents


@no_runtime
@pytest.mark.parametrize("decide", [engine.approve, engine.deny])
def test_a_decision_after_the_deadline_is_refused_though_no_sweep_has_come(layover, decide):
    expire(approval := parked_call("permission", "refund"))

    with pytest.raises(engine.Conflict, match="has timed out"):
        decide(approval)

    layover.sweep()
    assert [each.status for each in approval.turn.calls.all()] == ["timed out"]
