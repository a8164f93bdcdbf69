"""The locks between one worker's threads. Each test lets a second thread in at the worst point."""

import uuid
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.thread_shares import Share, WaitingWork
from sessions_app.origins.copilot.cache import SessionCache
from sessions_app.origins.copilot.origin import Runtimes
from sessions_app.origins.copilot.supervisor import NetworkMode
from tests.support.races import let_in
from tests.support.runtimes import started_for


def test_two_threads_do_not_use_one_loaded_session_at_once():
    def use():
        with cache.slot(session_id):
            order.append("second")

    cache, session_id, order = SessionCache(), uuid.uuid4(), []

    with cache.slot(session_id) as slot:
        other = let_in(use, slot, "lock")
        order.append("first")
    other.result()

    assert order == ["first", "second"]


def test_a_slot_that_a_thread_is_entering_is_not_thrown_away():
    class NoConversation:
        def __bool__(self):
            """The leaving thread asks this last, before it deletes the slot."""
            slot.conversation = None
            others.append(let_in(lambda: stack.enter_context(cache.slot(session_id)), cache, "_lock"))
            return False

    cache, session_id, others = SessionCache(), uuid.uuid4(), []

    with ExitStack() as stack:
        with cache.slot(session_id) as slot:
            slot.conversation = NoConversation()

        assert others[0].result() is cache._slots.get(session_id)


def test_two_threads_that_need_a_runtime_start_one(layover, shop, monkeypatch):
    def enter(reach, locks):
        supervisor._starting[reach] = locks.lock  # which `let_in` now watches
        return started_for(supervisor, agent)

    def start_with_a_rival(reach):
        monkeypatch.setattr(NetworkMode, "start", start)
        locks = SimpleNamespace(lock=supervisor._starting[reach])
        others.append(let_in(partial(enter, reach, locks), locks, "lock"))
        return start(reach)

    supervisor, agent, start, others = Worker()[Runtimes].supervisor, layover.use(shop.agent), NetworkMode.start, []
    monkeypatch.setattr(NetworkMode, "start", start_with_a_rival)

    ours, theirs = started_for(supervisor, agent), others[0].result()

    for active in (ours, theirs):
        active.runtime.close()
    assert ours is theirs


def test_two_threads_do_not_both_take_the_last_place_in_a_share():
    class Watched(Share):
        def has_room_for(self, agent):
            """The entering thread asks this, and then takes the place."""
            has_room = super().has_room_for(agent)
            if is_first:
                is_first.clear()
                others.append(let_in(lambda: waiting.run(perform), waiting, "_lock"))
                assert done == []
            return has_room

    def perform(agent, task, row_id):
        done.append(row_id)

    waiting, share, others, done, is_first = WaitingWork(), Watched(1), [], [], [True]
    for row_id in ("first", "second"):
        waiting.add(share, "", "task", row_id)

    waiting.run(perform)
    others[0].result()

    assert done == ["first", "second"]
