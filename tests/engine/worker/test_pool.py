"""One agent's burst keeps no other agent waiting."""

import pytest

from sessions_app.agents import Agent
from sessions_app.engine.worker.pool import Pool
from sessions_app.models import Session
from tests.support.rows import parked_call
from tests.support.shop import past

pytestmark = pytest.mark.no_runtime


@pytest.fixture
def burst(layover):
    for name in ("busy", "second", "shop"):
        layover.use(Agent(name, model="-"))
    sessions = [Session(agent=agent, due_at=past()) for agent in ["busy"] * 2000 + ["second"] * 50 + ["shop"]]
    return Session.objects.bulk_create(sessions)


def performed_for(layover, session, tasks):
    performed = []
    pool = Pool(lambda task, row_id: performed.append(row_id), layover.worker.stopping)
    pool.set_up(1, tasks)
    pool.submit("layover.advance", str(session.id))
    return performed


def test_a_late_wake_up_gives_each_other_agent_a_turn_first(layover, burst):
    handler = parked_call("tool", due_at=past())

    performed = performed_for(layover, burst[0], list(layover.worker.tasks))

    assert performed == [str(row.id) for row in (handler, burst[2000], burst[-1], burst[0])]


def test_only_with_work_from_the_queues_that_the_worker_reads(layover, burst):
    handler = parked_call("tool", due_at=past())

    assert str(handler.id) not in performed_for(layover, burst[0], ["layover.advance"])
