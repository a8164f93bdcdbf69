"""A call's row holds its policy, so a process need not declare the tool to act on it."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import RemoteAgent, tool
from sessions_app.declarations import registry
from sessions_app.models import Call
from tests.support.shop import agent_with, parked_on, past, skip_back_off
from tests.support.zombie import die_in_handler

MONTH = timedelta(days=30)


@tool(needs_approval=True, deferred=True, idempotent=True, deadline=MONTH)
def ship(message: str) -> None: ...


ask = RemoteAgent("ask", description="-", url="http://127.0.0.1:0", needs_approval=True, deadline=MONTH)


def without_tools():
    """As in a process that runs other code."""
    return registry.registered(agent_with())


def days_left(row):
    return round((row.deadline - timezone.now()) / timedelta(days=1))


@pytest.mark.parametrize(("name", "kind"), [("ship", "deferred"), ("ask", "remote")])
def test_a_process_without_the_tool_lets_the_right_call_through(layover, name, kind):
    turn = layover.run(agent_with(ship, ask), call(name, message="Go."))

    with without_tools():
        engine.approve(turn.calls.get())

    assert (turn.calls.last().kind, days_left(turn.calls.last())) == (kind, 30)


def test_a_sweeper_without_the_tool_knows_that_it_is_idempotent(layover, shop):
    turn = parked_on(layover, shop.agent, call("look", value="a"))
    die_in_handler(turn.calls.get())

    with without_tools():
        layover.sweep()

    assert turn.calls.get().state == "pending"


def test_a_process_without_the_tool_gives_a_retry_its_whole_time(layover):
    turn = parked_on(layover, agent_with(replace(ship, needs_approval=False)), call("ship", message="Go."))
    Call.objects.update(state="unknown", due_at=None, deadline=past())

    with without_tools():
        engine.retry_call(turn.calls.get())

    assert days_left(turn.calls.get()) == 30


@pytest.mark.parametrize(("died_before", "state", "ran"), [(True, "unknown", []), (False, "settled", ["a"])])
def test_a_tool_that_a_deploy_made_non_idempotent_is_not_run_twice(layover, shop, died_before, state, ran):
    turn = parked_on(layover, shop.agent, call("look", value="a"))
    if died_before:
        die_in_handler(turn.calls.get())
        layover.sweep()

    layover.use(agent_with(replace(shop.agent.tool_named("look"), idempotent=False)))
    skip_back_off(layover)
    layover.work()

    assert (turn.calls.get().state, turn.calls.get().tool_idempotent, shop.ran) == (state, False, ran)


def test_a_tool_that_a_deploy_removed_after_its_worker_died_has_an_unknown_outcome(layover, shop, caplog, configure):
    configure(UNDECLARED_SECONDS=1e-6)
    turn = parked_on(layover, shop.agent, call("look", value="a"))
    die_in_handler(turn.calls.get())
    layover.sweep()

    layover.use(agent_with())
    skip_back_off(layover)
    layover.work()

    assert (turn.calls.get().state, "The outcome of look is unknown" in caplog.text) == ("unknown", True)


def test_an_operators_retry_runs_whatever_the_row_said(layover, shop):
    turn = parked_on(layover, shop.agent, call("charge", value="a"))
    Call.objects.update(state="unknown", due_at=None, attempts=1, tool_idempotent=True)

    engine.retry_call(turn.calls.get())

    assert (layover.resume(turn).state, shop.ran) == ("completed", ["a"])
