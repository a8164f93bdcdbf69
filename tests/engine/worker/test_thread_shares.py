import threading

from sessions_app.engine.worker.thread_shares import OutageShare, ThreadShare
from tests.support.waiting import eventually


def test_a_full_share_queues_work_without_holding_a_thread():
    share, done, release = ThreadShare(), [], threading.Event()
    share.width = 1

    def work(row_id):
        done.append(row_id)
        release.wait(30)

    occupant = threading.Thread(target=share.run, args=("", work, "first"))
    occupant.start()
    eventually(lambda: done)
    for row_id in ("second", "third", "second"):
        share.run("", work, row_id)
    assert done == ["first"]

    release.set()
    occupant.join()
    assert done == ["first", "second", "third"]


def test_the_outage_share_widens_while_tries_succeed_and_narrows_when_one_fails():
    share, widths = OutageShare(threading.Event()), []
    share.set_widths(threads=16)

    for failed in [True, *[False] * 7, True]:
        share.after_try(failed=failed)
        widths.append(share.width)

    assert widths == [2, 3, 4, 5, 6, 7, 8, 8, 2]


def test_one_agent_never_gets_a_whole_share():
    share, started, release = ThreadShare(), [], threading.Event()
    share.width = 8

    def work(row_id):
        started.append(row_id)
        release.wait(30)

    threads = [threading.Thread(target=share.run, args=("busy", work, f"busy {n}")) for n in range(20)]
    threads += [threading.Thread(target=share.run, args=("other", work, "other"))]
    for thread in threads:
        thread.start()
        thread.join(0.02)
    eventually(lambda: len(started) == 8)
    assert "other" in started

    release.set()
    eventually(lambda: len(started) == 21)


def test_agents_that_wait_take_turns():
    share, done = ThreadShare(), []
    share.width = 0
    for row_id in ("a1", "a2", "a3", "b1", "b2"):
        share.run(row_id[0], done.append, row_id)

    share.width = 1
    share.run("c", done.append, "c1")

    assert done == ["a1", "b1", "c1", "a2", "b2", "a3"]
