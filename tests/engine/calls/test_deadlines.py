from datetime import timedelta

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import RemoteAgent, tool
from tests.support.shop import agent_with, expire, parked_on, post


@pytest.mark.parametrize(
    ("step", "allowance", "read"),
    [
        (call("charge", value="a"), timedelta(hours=1), "The call timed out. It never started."),
        (call("build"), timedelta(days=7), "The call timed out. It never started."),
        (call("refund", cents=1), timedelta(days=7), "The request for approval timed out. The tool did not run."),
        (call("bash", command="true", description="-"), timedelta(days=7), "The request for approval timed out."),
    ],
)
def test_every_wait_has_a_deadline_after_which_the_turn_goes_on(layover, shop, step, allowance, read):
    turn = parked_on(layover, shop.agent, step)
    waiting = turn.calls.get()
    assert abs(waiting.deadline - waiting.created_at - allowance) < timedelta(minutes=1)

    expire(waiting)
    layover.sweep()

    assert (layover.resume(turn).state, shop.ran) == ("completed", [])
    assert read in layover.model.requests[-1].results[0]


def test_a_tool_sets_its_own_deadlines(layover):
    @tool(needs_approval=True, deferred=True, deadline=timedelta(days=30), approval_deadline=timedelta(days=1))
    def ship() -> None: ...

    turn = layover.run(agent_with(ship), call("ship"))
    engine.approve(turn.calls.get())

    assert [round((each.deadline - each.created_at) / timedelta(days=1)) for each in turn.calls.all()] == [1, 30]


def test_an_approval_with_no_deadline_of_its_own_takes_its_tools(layover):
    @tool(needs_approval=True, deadline=timedelta(days=30))
    def ship() -> None: ...

    ask = RemoteAgent("ask", description="-", url="http://127.0.0.1:0", needs_approval=True, deadline=timedelta(days=2))

    turn = layover.run(agent_with(ship, ask), [call("ship"), call("ask", message="Why?")])

    days = {each.name: round((each.deadline - each.created_at) / timedelta(days=1)) for each in turn.calls.all()}
    assert days == {"ship": 30, "ask": 2}


def test_a_callback_after_the_deadline_is_late(layover, shop, client):
    turn = layover.run(shop.agent, call("build"))
    expire(turn.calls.get())
    layover.sweep()

    assert post(client, turn.calls.get(), output="built").json()["verdict"] == "late"

    layover.work()
    assert layover.model.requests[-1].results == ["The call timed out. It had started, so it may have taken effect."]
