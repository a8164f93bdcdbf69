from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.engine.calls import deadlines
from sessions_app.engine.worker import sweeper
from sessions_app.models import Session
from tests.support.rows import fresh, timer
from tests.support.shop import expire, past

pytestmark = pytest.mark.both_databases


def test_the_sweeper_alone_finishes_a_turn_whose_every_wake_up_is_lost(layover, shop):
    turn = engine.start_session(layover.use(shop.agent), layover.model.script(call("charge", value="a"))).turns.get()

    for _ in range(3):
        layover.wake_ups.clear()
        layover.sweep()
        task, row_id = layover.wake_ups.popleft()
        layover.worker.perform(task, row_id)

    turn.refresh_from_db()
    assert (turn.state, shop.ran) == ("completed", ["a"])


@pytest.mark.no_runtime
def test_the_sweeper_wakes_a_row_once_in_a_lease_period_unless_the_broker_refuses(layover, shop):
    engine.start_session(layover.use(shop.agent), "Hi.")
    layover.wake_ups.clear()

    sweeper.sweep(lambda wake_ups: False)
    layover.sweep()
    layover.sweep()
    assert len(layover.wake_ups) == 1

    Session.objects.update(woken_at=timezone.now() - timedelta(seconds=21))
    layover.sweep()
    assert len(layover.wake_ups) == 2


@pytest.mark.no_runtime
def test_wake_ups_that_there_is_no_time_for_are_sent_by_the_next_sweeps(layover, monkeypatch):
    monkeypatch.setattr(sweeper, "SENT_TOGETHER", 2)
    due = [str(Session.objects.create(agent="shop", due_at=past()).pk) for _ in range(5)]
    sent, totals = [], []

    def send(wake_ups):
        sent.extend(row_id for _, row_id in wake_ups)
        return True

    for _ in range(4):
        sweeper.sweep(send, send_seconds=0)
        totals.append(len(sent))

    assert (totals, sent) == ([2, 4, 5, 5], due)


@pytest.mark.no_runtime
def test_a_timer_that_falls_due_during_a_sweep_is_left_for_the_next_batch(layover, monkeypatch):
    """One by one, hundreds of them would hold a busy worker's sweep up."""
    late = []
    with monkeypatch.context() as patch:
        patch.setattr(sweeper.inbox, "settle_owed_waits", lambda: late.append(timer(past())))
        layover.sweep()
    assert fresh(late[0]).state == "pending"

    layover.sweep()

    assert fresh(late[0]).terminal_event.source == "timer"


def test_a_row_that_the_sweeper_fails_on_holds_up_no_other(layover, shop, monkeypatch):
    bad, good = (layover.run(shop.agent, call("build")) for _ in range(2))
    expire(bad.calls.get())
    expire(good.calls.get())
    settle = deadlines.settle
    monkeypatch.setattr(deadlines, "settle", lambda c, *a, **k: 1 / 0 if c.turn_id == bad.id else settle(c, *a, **k))

    layover.sweep()

    assert (layover.resume(bad).state, layover.resume(good).state) == ("parked", "completed")
