"""One agent's burst keeps no other agent waiting."""

from contextvars import copy_context

import pytest
from django.db import connection

from sessions_app.agents import Agent
from sessions_app.engine import wake
from sessions_app.engine.jobs.base import TASKS
from sessions_app.engine.jobs.user_code import run_rule
from sessions_app.engine.worker.pool import CeleryPool, Pool
from sessions_app.models import Session
from tests.support.rows import parked_call
from tests.support.shop import past

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("transactional_db")]


@pytest.fixture
def pool_for(layover):
    def pool_for(perform, celery, tasks=None):
        pools.append(pool := Pool(perform, layover.worker.stopping))
        pool.set_up(celery, tasks or list(TASKS))
        return pool

    pools = []
    yield pool_for
    for pool in pools:
        pool.connections.tidy(0, 0)


@pytest.fixture
def burst(layover):
    for name in ("busy", "second", "shop"):
        layover.use(Agent(name, model="-"))
    sessions = [Session(agent=agent, due_at=past()) for agent in ["busy"] * 2000 + ["second"] * 50 + ["shop"]]
    return Session.objects.bulk_create(sessions)


def performed_for(pool_for, session, tasks=None):
    performed = []
    pool = pool_for(lambda task, row_id, found: performed.append(row_id), CeleryPool(1), tasks)
    pool.submit("layover.advance", str(session.id))
    return performed


def test_a_late_wake_up_gives_each_other_agent_a_turn_first(pool_for, burst):
    handler = parked_call("tool", due_at=past())

    performed = performed_for(pool_for, burst[0])

    assert performed == [str(row.id) for row in (handler, burst[2000], burst[-1], burst[0])]


def test_only_with_work_from_the_queues_that_the_worker_reads(pool_for, burst):
    handler = parked_call("tool", due_at=past())

    assert str(handler.id) not in performed_for(pool_for, burst[0], ["layover.advance"])


@pytest.mark.parametrize(
    ("celery", "is_users", "goes_on"),
    [
        (CeleryPool(8, True, lambda: 7), False, True),
        (CeleryPool(8, True, lambda: 8), False, False),
        (CeleryPool(8, False, lambda: 0), False, False),
        (CeleryPool(8, True, lambda: 1), True, False),
    ],
    ids=["with a thread to spare", "when it is full", "in a pool of processes", "for users' code"],
)
def test_a_turn_goes_on_without_the_broker_unless_other_work_may_wait(layover, pool_for, celery, is_users, goes_on):
    performed, woken = [], [(wake.ADVANCE, "first"), (wake.ADVANCE, "second"), ("layover.run_hook", "hook")]

    def wake_all():
        for each in woken:
            wake.wake(*each)

    def perform(*work):
        performed.append(work[:2])
        if work[0] == wake.RUN_TOOL:
            run_rule(wake_all) if is_users else wake_all()

    pool_for(perform, celery).submit(wake.RUN_TOOL, "call")

    assert (performed[1:], list(layover.wake_ups)) == (woken[:goes_on], woken[goes_on:])


def test_no_connection_is_kept_from_one_job_to_the_next(pool_for):
    def perform(task, row_id, found):
        held.append(connection.connection)
        connection.cursor().close()
        if task == wake.RUN_TOOL:
            wake.wake(wake.ADVANCE, "next")

    held = []
    pool_for(perform, CeleryPool(8, True)).submit(wake.RUN_TOOL, "call")

    assert held == [None, None]


def test_a_wake_up_from_a_thread_that_was_left_behind_goes_to_the_broker(layover):
    with wake.keeping_first(lambda task: True) as kept:
        left_behind = copy_context()

    left_behind.run(wake.wake, wake.ADVANCE, "late")

    assert (kept, list(layover.wake_ups)) == ([], [(wake.ADVANCE, "late")])


def test_a_row_is_read_again_unless_its_work_begins_at_once(pool_for, burst):
    def was_handed_on(session):
        handed = {}
        pool = pool_for(lambda task, row_id, found: handed.update({row_id: found}), CeleryPool(1))
        pool.submit(wake.ADVANCE, str(session.id))
        return bool(handed[str(session.id)])

    behind_others = was_handed_on(burst[0])
    Session.objects.exclude(agent="busy").delete()

    assert (behind_others, was_handed_on(burst[0])) == (False, True)
