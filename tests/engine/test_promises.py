"""A state machine over the engine's verbs, on the real runtime. It checks the promises after every step."""

import json
import zlib
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest
from django.db import connection, models
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import tool
from sessions_app.engine.db.leases import Lease
from sessions_app.models import Call, Session, TerminalEvent
from tests.support.shop import agent_with, expire, past, post, skip_back_off, unload
from tests.support.zombie import Zombie, die_in_handler

starts = Counter()
numbers = count()


def start(value):
    starts[value] += 1
    return f"<{value}>"


@tool
def charge(value: int) -> str:
    return start(value)


@tool(needs_approval=True)
def refund(value: int) -> str:
    return start(value)


@tool(deferred=True)
def build(value: int) -> None:
    start(value)


scripts = st.lists(
    st.lists(st.sampled_from(["build", "charge", "refund"]), min_size=1, max_size=2), min_size=1, max_size=2
)
picks = st.integers(0, 3)


class Promises(RuleBasedStateMachine):
    """Every call has a value of its own. A choice that does not apply does nothing, so runs are repeatable."""

    def __init__(self, layover, client, zombie):
        super().__init__()
        self.layover, self.client, self.zombie = layover, client, zombie
        self.outcomes, self.acknowledged = {}, set()

    def script(self, steps):
        return self.layover.model.script(*([call(name, value=next(numbers)) for name in step] for step in steps))

    def pick(self, calls, index):
        calls = list(calls.filter(session=self.session).order_by("turn__number", "number"))
        return calls[index % len(calls) :][:1] if calls else []

    @initialize(steps=scripts)
    def begin(self, steps):
        self.session = engine.start_session("shop", self.script(steps))

    @rule(steps=scripts)
    def prompt(self, steps):
        if self.session.turns.open().count() < 2:
            engine.send_prompt(self.session, self.script(steps))

    @rule()
    def work(self):
        self.layover.work()

    @rule(twice=st.booleans())
    def take_one_wake_up(self, twice):
        if self.layover.wake_ups:
            task, row_id = self.layover.wake_ups.popleft()
            for _ in range(1 + twice):
                self.layover.worker.perform(task, row_id)

    @rule()
    def lose_the_wake_ups(self):
        self.layover.wake_ups.clear()

    @rule()
    def sweep(self):
        skip_back_off(self.layover)

    @rule()
    def lose_the_loaded_copy(self):
        unload(self.layover)

    @rule(index=picks, copies=st.lists(st.sampled_from(["duplicate", "conflict"]), max_size=2))
    def deliver(self, index, copies):
        for job in self.pick(Call.objects.filter(kind="deferred"), index):
            for copy in ["first", *copies]:
                kind = "session.failed" if copy == "conflict" else "session.completed"
                assert post(self.client, job, kind=kind, output=f"<{job.arguments['value']}>").status_code == 202
                self.acknowledged.add(job.id)

    @rule(index=picks, approved=st.booleans())
    def decide(self, index, approved):
        for approval in self.pick(Call.objects.filter(kind="permission"), index):
            with suppress(engine.Conflict):
                (engine.approve if approved else engine.deny)(approval)

    @rule()
    def cancel(self):
        engine.cancel(self.session)

    @rule(index=picks)
    def expire(self, index):
        for waiting in self.pick(Call.objects.open(), index):
            expire(waiting)

    @rule(index=picks)
    def lose_a_handlers_lease(self, index):
        for waiting in self.pick(Call.objects.due(), index):
            starts[waiting.arguments["value"]] += die_in_handler(waiting)

    @rule(overtaken=st.booleans())
    def lose_a_sessions_lease(self, overtaken):
        """The frozen worker wakes while its successor holds the lease, or at any later step."""
        self.zombie.thaw()
        self.zombie.freeze_before_commit(self.session.id)
        if overtaken:
            Lease.take(Session.objects.ready(), self.session.id)  # by a worker that will die in its turn
            before = self.session.checkpoints.count()
            self.zombie.thaw()
            assert self.session.checkpoints.count() == before, "a stale worker committed a checkpoint"
            Session.objects.exclude(lease_until=None).update(lease_until=past())

    @rule()
    def thaw(self):
        self.zombie.thaw()

    @invariant()
    def an_acknowledged_event_is_committed(self):
        assert self.acknowledged <= set(TerminalEvent.objects.values_list("call", flat=True))

    @invariant()
    def one_terminal_event_settles_a_call_for_good(self):
        for event in TerminalEvent.objects.filter(call__session=self.session):
            outcome = (event.id, event.ok, event.output)
            assert self.outcomes.setdefault(event.call_id, outcome) == outcome, "a call has two terminal events"
        assert set(self.outcomes) == {each.id for each in self.session.calls.filter(state="settled")}

    @invariant()
    def a_result_is_in_the_stored_conversation_once_it_is_handed_over_and_only_once(self):
        journal = b"".join(zlib.decompress(each.piece) for each in self.session.checkpoints.all())
        assert len(journal) == Session.objects.get(pk=self.session.pk).journal_size
        events = map(json.loads, journal.split(b"\n")[:-1])
        ended = Counter(event["data"]["toolCallId"] for event in events if event["type"] == "tool.execution_complete")
        for each in self.session.calls.select_related("turn", "terminal_event"):
            assert ended[each.tool_call_id] == bool(each.handed_over_at)
            assert each.handed_over_at or each.turn.state != "completed"
            if each.handed_over_at and each.kind != "permission" and each.terminal_event.ok:
                assert f'"content":"{each.terminal_event.output}"'.encode() in journal.replace(b": ", b":")

    @invariant()
    def no_handler_starts_twice(self):
        assert max(starts.values(), default=0) <= 1, "a handler started twice"

    def teardown(self):
        """Deadlines and the sweeper are enough to end every turn."""
        self.zombie.thaw()
        for _ in range(12):
            for waiting in self.session.calls.open():
                expire(waiting)
            self.layover.wake_ups.clear()
            skip_back_off(self.layover)
            self.layover.work()
        states = {turn.state for turn in self.session.turns.all()}
        assert states <= {"completed", "cancelled"}, "a turn never ended"


@pytest.fixture
def explore(layover, client, configure):
    layover.use(agent_with(charge, refund, build))
    configure(MAX_ATTEMPTS=100)
    starts.clear()
    with Zombie() as zombie:
        limits = settings(max_examples=30, stateful_step_count=30, phases=[Phase.generate], report_multiple_bugs=False)
        yield lambda: run_state_machine_as_test(seed(7)(lambda: Promises(layover, client, zombie)), settings=limits)


def test_the_promises_hold_whatever_happens(explore):
    explore()

    assert set(TerminalEvent.objects.values_list("source", flat=True)) >= {"handler", "callback", "deadline", "cancel"}


def test_the_machine_notices_a_missing_fence(explore, monkeypatch):
    monkeypatch.setattr(Lease, "still_ours", lambda lease: type(lease.row).objects.filter(pk=lease.row.pk))

    with pytest.raises(AssertionError, match="a stale worker committed"):
        explore()


def test_the_machine_notices_a_missing_sweeper(explore, layover, monkeypatch):
    monkeypatch.setattr(layover, "sweep", lambda: None)

    with pytest.raises(AssertionError, match="a turn never ended"):
        explore()


def test_the_machine_notices_a_missing_unique_constraint(explore):
    unique, loose = TerminalEvent._meta.get_field("call"), models.ForeignKey(Call, models.CASCADE, related_name="+")
    loose.set_attributes_from_name("call")
    loose.model = TerminalEvent
    with connection.schema_editor() as editor:
        editor.alter_field(TerminalEvent, unique, loose)
    try:
        with pytest.raises(AssertionError, match="two terminal events"):
            explore()
    finally:
        TerminalEvent.objects.all().delete()
        with connection.schema_editor() as editor:
            editor.alter_field(TerminalEvent, loose, unique)
