import pytest

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.pool import CeleryPool
from sessions_app.models import Session
from sessions_app.origins.copilot.origin import Runtimes
from tests.support.events import raw_events
from tests.support.rows import fresh
from tests.support.runtimes import started_for


def test_a_stopping_worker_hands_its_turn_back_and_the_usage_still_counts(layover, shop, stopping):
    def stop_then_dawdle(request):
        stopping.set()
        return Slow(300, "Never said.")

    steps = [stop_then_dawdle, "Said by another worker."]
    turn = layover.run(shop.agent, call("no_such_tool"), lambda request: steps.pop(0))
    stopping.clear()
    assert (turn.session.attempts, Session.objects.due().count(), len(raw_events(turn, kept=True))) == (0, 1, 0)

    layover.sweep()

    assert layover.resume(turn).output == "Said by another worker."
    assert turn.usage.requests == 3


def test_two_workers_in_one_process_share_nothing(layover, shop):
    agent, one, other = layover.use(shop.agent), Worker("one"), Worker("other")
    first, second, third = (engine.start_session(agent, layover.model.script("Hello.")) for _ in range(3))
    one.pool.set_up(CeleryPool(4), ["layover.advance"])
    one.perform("layover.advance", first.id)
    other.perform("layover.advance", second.id)
    its_runtime = started_for(other[Runtimes].supervisor, agent).runtime

    one.stopping.set()
    one[Runtimes].supervisor.stop()
    one.perform("layover.advance", third.id)
    assert third.turns.get().state == "queued"
    other.perform("layover.advance", third.id)

    loaded = {path.parent.name for path in its_runtime.sessions_folder.glob("*/events.jsonl")}
    other[Runtimes].supervisor.stop()
    assert loaded == {str(second.id), str(third.id)}
    assert [fresh(each).runtime.worker for each in (first, second, third)] == ["one", "other", "other"]
    assert one.pool.handler_share.width == 2 < other.pool.handler_share.width


@pytest.mark.no_runtime
def test_work_that_a_stopping_worker_leaves_is_woken_by_the_next_sweep(layover, shop, stopping):
    session = engine.start_session(layover.use(shop.agent), "Hi.")
    layover.sweep()
    stopping.set()
    layover.work()

    layover.sweep()

    assert list(layover.wake_ups) == [("layover.advance", str(session.id))]
