import threading

import pytest
from django.db import connection
from django.utils import timezone

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.agents import tool
from sessions_app.engine.db.leases import Lease
from sessions_app.models import Call, EventBatch, Session
from sessions_app.models.usage import USAGE
from tests.support.shop import agent_with, past
from tests.support.waiting import eventually
from tests.support.zombie import Zombie

pytestmark = pytest.mark.both_databases


@pytest.mark.no_runtime
def test_a_session_that_keeps_killing_workers_fails_its_turn(layover, shop, configure):
    configure(MAX_ATTEMPTS=2)
    session = engine.start_session(layover.use(shop.agent), "Hi.")

    for _ in range(2):
        assert Lease.take(Session, session.id)
        Session.objects.update(lease_until=past())

    assert layover.resume(session.turns.get()).error == "Gave up after 2 attempts: its worker died or froze each time."


def test_a_handler_that_is_merely_slow_is_left_alone(layover, configure):
    configure(LEASE_SECONDS=2)

    @tool
    def slow() -> str:
        first_lease = Call.objects.get().lease_until
        eventually(lambda: timezone.now() > first_lease)
        layover.sweep()
        return Call.objects.get().state

    layover.run(agent_with(slow), call("slow"))

    assert layover.model.requests[-1].results == ["running"]


def test_of_two_workers_that_race_for_a_session_one_drives(layover, shop):
    session = engine.start_session(layover.use(shop.agent), layover.model.script(Slow(0.2, "Once.")))
    racers = [
        threading.Thread(target=lambda: (layover.worker.perform("layover.advance", session.id), connection.close()))
        for _ in range(4)
    ]

    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()

    assert (session.turns.get().output, len(layover.model.requests)) == ("Once.", 1)


@pytest.mark.parametrize("successor", ["has finished", "is under way"])
def test_a_worker_that_wakes_after_its_lease_expired_writes_nothing(layover, shop, successor):
    session = engine.start_session(layover.use(shop.agent), layover.model.script(call("charge", value="a")))
    with Zombie() as zombie:
        zombie.freeze_before_commit(session.id)
        if successor == "has finished":
            layover.sweep()
            layover.work()
        else:
            Lease.take(Session, session.id)
        kept = session.checkpoints, session.calls, EventBatch.objects.all(), session.entries.exclude(kind=USAGE)
        before = [rows.count() for rows in kept]
        zombie.thaw()

    assert [rows.count() for rows in kept] == before  # only its request's usage, which was paid for, is added
    assert shop.ran == (["a"] if successor == "has finished" else [])
