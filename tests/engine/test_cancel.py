import pytest
from django.db import connection

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.agents import ToolContext, tool
from tests.support import clis
from tests.support.events import raw_events
from tests.support.shop import agent_with, post, unload

everywhere = pytest.mark.parametrize("version", clis.EVERY, indirect=True)


def test_a_queued_turn_never_reaches_the_model(layover, shop):
    session = engine.start_session(layover.use(shop.agent), "Never mind.")

    assert [turn.state for turn in engine.cancel(session)] == ["cancelled"]

    assert layover.run(session, "Hello.").output == "Hello."
    assert layover.model.requests_for("Never mind.") == []


@everywhere
def test_a_running_turn_stops_without_waiting_for_the_model(layover, shop):
    session = layover.run(shop.agent, "Ready.").session

    def cancel_then_dawdle(request):
        engine.cancel(session)
        connection.close()
        return Slow(300, call("charge", value="a"))

    turn = layover.run(session, cancel_then_dawdle)

    assert (turn.state, turn.calls.count(), len(raw_events(turn, kept=True))) == ("cancelled", 0, 0)
    assert layover.run(session, "Hello.").output == "Hello."


def test_a_cancel_just_before_the_commit_starts_no_call(layover, shop):
    session = layover.run(shop.agent, "Ready.").session

    def cancel_then_call(request):
        engine.cancel(session)
        connection.close()
        return call("charge", value="a")

    turn = layover.run(session, cancel_then_call)

    assert (turn.state, turn.calls.count(), shop.ran) == ("cancelled", 0, [])


@everywhere
def test_the_next_turn_reads_the_finished_result_and_the_queued_handler_never_starts(layover, shop):
    steps = [call("charge", value="a"), call("charge", value="b"), call("bash", command="true", description="-")]
    session = engine.start_session(layover.use(shop.agent), layover.model.script(steps))
    layover.worker.perform("layover.advance", session.id)
    first = next(each for each in session.calls.all() if each.arguments == {"value": "a"})
    layover.worker.perform("layover.run_tool", first.id)

    engine.cancel(session)
    layover.work()
    assert (shop.ran, len(layover.model.requests), session.calls.open().count()) == (["a"], 1, 0)

    turn = layover.run(session, call("refund", cents=1), "Done again.")
    assert set(layover.model.requests[1].results) == {
        "<a>",
        "The call was cancelled. It never started.",
        "The request for approval was cancelled. The tool did not run.",
    }
    unload(layover)
    engine.approve(turn.calls.get())
    assert layover.resume(turn).output == "Done again."
    assert layover.model.requests[-1].text.count("<a>") == 1


def test_a_cancel_ends_the_queue_behind_a_parked_turn_too(layover, shop):
    session = layover.run(shop.agent, call("build")).session
    engine.send_prompt(session, "And then this.")

    assert len(engine.cancel(session)) == 2
    assert engine.cancel(session) == []


def test_a_callback_after_a_cancel_is_late_and_resumes_nothing(layover, shop, client):
    turn = layover.run(shop.agent, call("build"))
    engine.cancel(turn.session)

    assert post(client, turn.calls.get(), output="built").json()["verdict"] == "late"

    assert (layover.resume(turn).state, len(layover.model.requests)) == ("cancelled", 1)
    assert "built" in turn.calls.get().deliveries.get().body


def test_an_approval_after_a_cancel_changes_nothing(layover, shop):
    turn = layover.run(shop.agent, call("refund", cents=1))
    engine.cancel(turn.session, actor="ada")

    with pytest.raises(engine.Conflict, match=r"already ended \(cancelled by ada\)"):
        engine.approve(turn.calls.get())

    layover.work()
    assert (turn.calls.count(), shop.ran) == (1, [])


def test_a_handler_that_outlives_a_cancel_has_its_result_kept(layover):
    @tool
    def pay(ctx: ToolContext) -> str:
        engine.cancel(ctx.session_id)
        return "paid"

    turn = layover.run(agent_with(pay), call("pay"))
    layover.run(turn.session, "Checking.")

    assert turn.calls.get().kept_result == {"ok": True, "output": "paid"}
    assert layover.model.requests[-1].results == [
        "The call was cancelled. It had started, so it may have taken effect."
    ]
