import threading

import pytest

from sessions_app.engine.worker.thread_shares import SOLE_AGENT, OutageShare, Share, WaitingWork
from tests.support.waiting import eventually


class Pool:
    """Each piece of work comes on a thread of its own, and goes on until it is released."""

    def __init__(self):
        self.waiting, self.started, self.release = WaitingWork(), [], threading.Event()

    def submit(self, share, agent, row_id):
        self.waiting.add(share, agent, "task", row_id)
        (thread := threading.Thread(target=self.waiting.run, args=(self._work,))).start()
        eventually(lambda: row_id in self.started or not thread.is_alive())

    def _work(self, agent, task, row_id):
        self.started.append(row_id)
        self.release.wait(30)


@pytest.fixture
def pool():
    yield (pool := Pool())
    pool.release.set()


def test_a_full_share_queues_work_without_holding_a_thread(pool):
    share = Share(1)
    for row_id in ("first", "second", "third", "second"):
        pool.submit(share, SOLE_AGENT, row_id)
    assert pool.started == ["first"]

    pool.release.set()

    eventually(lambda: pool.started == ["first", "second", "third"] and not share.busy.total())


@pytest.mark.parametrize("widths", [[8], [6, 6]], ids=["a share", "the pool, through two shares"])
def test_one_agent_never_gets_all_the_threads(pool, widths):
    shares, pool.waiting.whole_pool.width = [Share(width) for width in widths], 8 if widths[1:] else 100
    for number in range(20):
        pool.submit(shares[number % len(shares)], "busy", str(number))

    pool.submit(shares[0], "other", "other")

    assert pool.started == [*"0123456", "other"]
    pool.release.set()
    eventually(lambda: len(pool.started) == 21)


def test_agents_that_wait_take_turns():
    waiting, share, done = WaitingWork(), Share(), []
    for row_id in ("a1", "a2", "a3", "b1", "b2", "c1"):
        waiting.add(share, row_id[0], "task", row_id)

    waiting.run(lambda agent, task, row_id: done.append(row_id))

    assert done == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_the_outage_share_widens_while_tries_succeed_and_narrows_when_one_fails():
    share, widths = OutageShare(), []
    share.set_widths(threads=16)

    for failed in [True, *[False] * 7, True]:
        share.after_try(failed=failed)
        widths.append(share.width)

    assert widths == [2, 3, 4, 5, 6, 7, 8, 8, 2]
