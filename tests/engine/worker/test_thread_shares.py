import threading

from sessions_app.engine.worker.thread_shares import OutageShare, ThreadShare
from tests.support.waiting import eventually


def test_a_full_share_queues_work_without_holding_a_thread():
    share, done, release = ThreadShare(), [], threading.Event()
    share.width = 1

    def work(row_id):
        done.append(row_id)
        release.wait(30)

    occupant = threading.Thread(target=share.run, args=(work, "first"))
    occupant.start()
    eventually(lambda: done)
    for row_id in ("second", "third", "second"):
        share.run(work, row_id)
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
