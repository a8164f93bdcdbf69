import asyncio
import threading
from datetime import timedelta

import pytest
from django.db import transaction

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.agents import ask_user, sleep
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.jobs import queue
from sessions_app.engine.requirements import declared_here
from sessions_app.models import Hook, Worker
from sessions_app.models.job import RUN_HOOK
from sessions_app.signals import turn_finished
from tests.support.rows import fresh, lease_on, parked_call
from tests.support.shop import agent_with, await_event, past, skip_back_off, sub_agent
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_databases

MINUTE = timedelta(minutes=1)


class Notes:
    """Hooks that write down what they get, and fail while `trouble` is set."""

    def __init__(self):
        self.heard, self.trouble = [], None
        self.hooks = {"on_finished": self.finished, "on_waiting": self.waiting}

    def finished(self, turn):
        self._note((turn.state, turn.output or turn.error[-9:], bool(turn.ended_at)))

    async def waiting(self, call):
        self._note(call.kind)

    def _note(self, entry):
        if self.trouble:
            raise self.trouble
        self.heard.append(entry)


@pytest.fixture
def notes():
    return Notes()


def cancelled_turns(count):
    session = parked_call().session
    for _ in range(count - 1):
        engine.send_prompt(session, "More.")
    engine.cancel(session)
    return session


def test_each_wait_and_each_end_is_heard_in_order_and_the_signal_is_still_sent(layover, shop, notes):
    def receive(turn, **kwargs):
        signalled.append(turn.state)

    signalled, scout = [], sub_agent("scout")
    turn_finished.connect(receive)
    layover.deliver("early")
    agent = agent_with(*shop.agent.tools, ask_user, sleep, await_event, scout, **notes.hooks)
    steps = [call("look", value="a"), call("await_event", key="early"), call("refund", cents=1), call("build")]
    steps += [call("ask_user", question="?"), call("sleep", seconds=5), call("await_event", key="never")]
    layover.run(agent, *steps, call("scout", message=layover.model.script("Found.")), "Done.")

    layover.pass_time(timedelta(days=29))

    assert notes.heard == [
        "permission",
        "deferred",
        "question",
        "timer",
        "event",
        "agent",
        ("completed", "Done.", True),
    ]
    assert (signalled, Hook.objects.count()) == (["completed"] * 2, 0)


def test_a_failure_is_heard_as_it_was_even_if_the_turn_has_been_retried(layover, notes):
    notes.trouble = OSError()
    turn = layover.run(agent_with(**notes.hooks), in_order(Fail(400, "Too bold."), "Done."))
    layover.resume(engine.retry_turn(turn))
    notes.trouble = None

    layover.pass_time(MINUTE)

    assert [entry[::2] for entry in notes.heard] == [("failed", True), ("completed", True)]


@pytest.mark.no_runtime
class TestWithoutARuntime:
    @pytest.fixture(autouse=True)
    def declared(self, layover, notes):
        layover.use(agent_with(**notes.hooks))

    def test_a_hook_is_written_and_taken_back_with_its_change(self, layover, notes):
        with transaction.atomic():
            cancelled_turns(1)
            assert Hook.objects.count() == 1
            transaction.set_rollback(True)
        cancelled_turns(1)
        layover.wake_ups.clear()

        layover.sweep()
        layover.work()

        assert notes.heard == [("cancelled", "", True)]

    def test_a_failing_hook_backs_off_and_holds_up_only_its_own_sessions_later_ones(self, layover, notes):
        notes.trouble = SystemExit("No mail.")
        first, second = cancelled_turns(2).jobs.all()
        layover.pass_time(MINUTE)  # it runs after 0, 1, 3, 7, 15 and 31 s
        assert (fresh(first).failures, fresh(first).last_error, fresh(second).fence) == (6, "SystemExit: No mail.", 0)
        notes.trouble = None
        cancelled_turns(1)
        layover.work()
        assert len(notes.heard) == 1
        with pytest.raises(engine.Conflict, match="waits for an earlier one"):
            queue.run_again(second)

        queue.run_again(first)
        layover.work()

        assert (len(notes.heard), Hook.objects.count()) == (3, 0)

    def test_a_hook_that_kills_its_workers_backs_off_and_counts_as_failing(self, layover, notes):
        hook = cancelled_turns(1).jobs.get()
        for _ in range(3):
            lease_on(hook)
            Hook.objects.update(lease_until=past())
            layover.sweep()
            layover.work()
        assert (notes.heard, Hook.objects.failing().get().last_error) == ([], "Its worker died or froze.")

        layover.pass_time(timedelta(seconds=4))

        assert len(notes.heard) == 1

    def test_an_async_hook_that_hangs_is_cancelled(self, layover, configure):
        configure(RULE_SECONDS=0.1)
        layover.use(agent_with(on_finished=lambda turn: asyncio.Event().wait()))
        hook = cancelled_turns(1).jobs.get()

        layover.work()

        assert (fresh(hook).failures, fresh(hook).last_error) == (1, "It did not return in 100 ms (RULE_SECONDS).")

    def test_a_slow_hook_is_shown_and_is_neither_repeated_nor_overtaken(self, layover, configure, monkeypatch):
        def slow(turn):
            started.append(turn.number)
            go_on.wait()

        configure(RULE_SECONDS=0.1)
        monkeypatch.setattr("sessions_app.engine.jobs.base.MOST_HUNG", 1)
        go_on, started = threading.Event(), []
        layover.use(agent_with(on_finished=slow))
        first, other = cancelled_turns(2).jobs.first(), cancelled_turns(1).jobs.get()
        layover.pass_time(MINUTE)
        assert (started, Hook.objects.failing().get(), fresh(other).fence) == ([1], first, 0)

        go_on.set()

        eventually(lambda: skip_back_off(layover) or layover.work() or not Hook.objects.exists())
        assert sorted(started) == [1, 1, 2]

    def test_a_worker_with_older_code_leaves_a_hook_for_one_that_has_it(self, layover, notes, configure):
        hook = cancelled_turns(1).jobs.get()
        with registry.registered(agent_with()):
            layover.work()
            assert fresh(hook).fence == 0
            configure(UNDECLARED_SECONDS=0.001)
            skip_back_off(layover)
            layover.work()
            assert "No worker has declared the hook on_finished of the agent shop" in fresh(hook).last_error

        layover.pass_time(MINUTE)

        assert len(notes.heard) == 1

    def test_a_process_that_lacks_the_agent_goes_by_the_workers(self, monkeypatch):
        agents = declared_here()
        monkeypatch.setattr(registry, "find_declaration", lambda name: None)
        assert not cancelled_turns(1).jobs.exists()

        Worker.objects.create(name="other", tasks=[RUN_HOOK], agents=agents)

        assert cancelled_turns(1).jobs.exists()

    @pytest.mark.parametrize(
        ("hook", "fault"),
        [("notify", "must be a function, not str"), (lambda: None, "cannot be called with one argument")],
    )
    def test_a_hook_that_cannot_be_called_fails_a_system_check(self, layover, hook, fault):
        layover.use(agent_with(on_waiting=hook))

        assert [message for message in check_configuration() if f"`on_waiting` {fault}" in message.msg]
