from datetime import timedelta

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import ToolContext, tool
from sessions_app.models import Call
from tests.support.shop import agent_with, expire, parked_on, past, skip_back_off
from tests.support.zombie import die_in_handler


@pytest.fixture
def unknown(layover, shop):
    turn = parked_on(layover, shop.agent, call("charge", value="a"))
    die_in_handler(turn.calls.get())
    layover.sweep()
    return turn.calls.get()


def test_a_handler_whose_worker_died_is_not_run_again(layover, shop, unknown):
    skip_back_off(layover)
    layover.wake_ups.append(("layover.run_tool", str(unknown.id)))

    assert (layover.resume(unknown.turn).state, unknown.state, shop.ran) == ("parked", "unknown", [])


def test_an_operator_can_retry_an_unknown_outcome_once(layover, shop, unknown):
    engine.retry_call(unknown)
    with pytest.raises(engine.Conflict, match="this one is pending"):
        engine.retry_call(unknown)

    assert (layover.resume(unknown.turn).state, shop.ran) == ("completed", ["a"])


@pytest.mark.parametrize(("failed", "read"), [(False, "by hand"), (True, "The call failed: by hand")])
def test_an_operator_can_resolve_an_unknown_outcome(layover, shop, unknown, failed, read):
    engine.resolve(unknown, "by hand", failed=failed)

    assert (layover.resume(unknown.turn).state, shop.ran) == ("completed", [])
    assert layover.model.requests[-1].results == [read]


def test_an_unknown_outcome_ends_at_its_deadline(layover, unknown):
    expire(unknown)
    layover.sweep()

    assert layover.resume(unknown.turn).state == "completed"
    assert "may have taken effect" in layover.model.requests[-1].results[0]


@pytest.mark.parametrize("deferred", [False, True])
def test_a_handler_that_was_given_up_for_dead_still_counts(layover, deferred):
    @tool(deferred=deferred)
    def thawed() -> str:
        Call.objects.update(lease_until=past())
        layover.sweep()
        assert Call.objects.get().state == "unknown"
        return "true after all"

    turn = layover.run(agent_with(thawed), call("thawed"))

    assert turn.calls.get().state == ("pending" if deferred else "settled")
    assert layover.model.requests[-1].results == ([] if deferred else ["true after all"])


def test_an_idempotent_handler_is_retried_after_a_back_off_with_the_same_key(layover):
    @tool(idempotent=True)
    def again(ctx: ToolContext) -> list:
        return [ctx.attempt, ctx.idempotency_key]

    turn = parked_on(layover, agent_with(again), call("again"))
    die_in_handler(turn.calls.get())
    layover.sweep()
    assert turn.calls.get().due_at > turn.calls.get().started_at + timedelta(seconds=0.9)

    skip_back_off(layover)

    assert layover.resume(turn).state == "completed"
    assert turn.calls.get().terminal_event.output == [2, str(turn.calls.get().id)]


def test_a_handler_that_keeps_killing_workers_fails_its_turn(layover, shop, configure):
    configure(MAX_ATTEMPTS=2)
    turn = parked_on(layover, shop.agent, call("look", value="a"))

    for _ in range(2):
        die_in_handler(turn.calls.get())
        layover.sweep()
        skip_back_off(layover)

    assert layover.resume(turn).error == "Gave up on look after 2 attempts: its worker died or froze each time."
