"""A state machine over the engine's verbs, on the real runtime. It checks the promises after every step."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest
from django.db import connection, models
from django.db.models import Q
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Ask, Sleep, WaitFor, tool
from sessions_app.engine.db.leases import Lease
from sessions_app.models import Call, Hook, Session, TerminalEvent, Turn
from sessions_app.origins.copilot.shared_values import unpack_pieces
from tests.support.shop import agent_with, expire, past, post, skip_back_off, sub_agent, unload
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


@tool
def ask(value: int) -> Ask:
    return Ask(start(value))


@tool
def nap(value: int) -> Sleep:
    start(value)
    return Sleep(timedelta(hours=1))


@tool
def await_event(value: int) -> WaitFor:
    return WaitFor(start(value))


class Hooks:
    def __init__(self):
        self.heard, self.are_failing = defaultdict(list), False

    def hear(self, row):
        if self.are_failing:
            raise OSError
        self.heard[row.session_id].append(row.pk)


hooks = Hooks()
TOOLS = [build, charge, refund, ask, nap, await_event]
WAITING_TOOLS = ["ask", "nap", "await_event"]
names = st.sampled_from([*(each.name for each in TOOLS), "scout"])
scripts = st.lists(st.lists(names, min_size=1, max_size=2), min_size=1, max_size=2)
picks = st.integers(0, 3)


class Promises(RuleBasedStateMachine):
    """Every call has a value of its own. A choice that does not apply does nothing, so runs are repeatable."""

    def __init__(self, layover, client, zombie):
        super().__init__()
        self.layover, self.client, self.zombie = layover, client, zombie
        self.outcomes, self.acknowledged, self.sent = {}, set(), set()

    def script(self, steps):
        return self.layover.model.script(*([self.call(name) for name in step] for step in steps))

    def call(self, name):
        """A child calls each of the other tools in turn. Every other event comes before its wait."""
        value = next(numbers)
        if name == "scout":
            return call(
                name, message=self.layover.model.script(self.call(TOOLS[value % len(TOOLS)].name), f"<{value}>")
            )
        if name == "await_event" and value % 2:
            assert engine.deliver(f"<{value}>", f"<{value}>", event_id="only") == "early"
            self.sent.add(f"<{value}>")
        return call(name, value=value)

    def sessions(self):
        return Session.objects.filter(Q(pk=self.session.pk) | Q(root=self.session))

    def calls(self):
        return Call.objects.filter(session__in=self.sessions())

    def pick(self, calls, index):
        calls = list(
            calls.filter(session__in=self.sessions()).order_by("session__created_at", "turn__number", "number")
        )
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

    @rule(index=picks)
    def answer(self, index):
        for question in self.pick(Call.objects.filter(kind="question"), index):
            with suppress(engine.Conflict):
                engine.answer(question, question.question)

    @rule(index=picks)
    def send_an_event(self, index):
        for waiting in self.pick(Call.objects.filter(kind="event"), index):
            verdict = engine.deliver(waiting.key, waiting.key, event_id="only")
            assert (verdict == "duplicate") == (waiting.key in self.sent)
            self.sent.add(waiting.key)

    @rule(rounds=st.integers(1, 3))
    def go_well_for_a_while(self, rounds):
        """Without this, few turns would get past their first wait."""
        for _ in range(rounds):
            self.work()
            self.deliver(-1, [])
            self.decide(-1, approved=True)
            self.answer(-1)
            self.send_an_event(-1)

    @rule()
    def break_or_mend_the_hooks(self):
        hooks.are_failing = not hooks.are_failing

    @rule(index=picks)
    def cancel(self, index):
        sessions = list(self.sessions().order_by("created_at"))
        engine.cancel(sessions[index % len(sessions)])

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
            Lease.take(Session, self.session.id)  # by a worker that will die in its turn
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
        for event in TerminalEvent.objects.filter(call__in=self.calls()):
            outcome = (event.id, event.ok, event.output)
            assert self.outcomes.setdefault(event.call_id, outcome) == outcome, "a call has two terminal events"
        assert set(self.outcomes) == {each.id for each in self.calls().filter(state="settled")}

    @invariant()
    def a_result_is_in_the_stored_conversation_once_it_is_handed_over_and_only_once(self):
        for session in self.sessions():
            self.check_conversation(session)

    def check_conversation(self, session):
        journal = b"".join(unpack_pieces(session.pk, (each.piece for each in session.checkpoints.all())))
        assert len(journal) == session.journal_size
        events = map(json.loads, journal.split(b"\n")[:-1])
        ended = Counter(event["data"]["toolCallId"] for event in events if event["type"] == "tool.execution_complete")
        for each in session.calls.select_related("turn", "terminal_event"):
            assert ended[each.tool_call_id] == bool(each.handed_over_at)
            assert each.handed_over_at or each.turn.state != "completed"
            is_read = each.kind not in ("permission", "timer") and not (
                each.kind == "tool" and each.name in WAITING_TOOLS
            )
            if each.handed_over_at and is_read and each.terminal_event.ok:
                assert f'"content":"{each.terminal_event.output}"'.encode() in journal.replace(b": ", b":")

    @invariant()
    def no_handler_starts_twice(self):
        assert max(starts.values(), default=0) <= 1, "a handler started twice"

    @invariant()
    def no_event_is_missed_and_no_timer_is_early(self):
        assert not self.calls().open().filter(key__in=self.sent).exists(), "a wait has missed its event"
        for each in self.calls().filter(terminal_event__source="timer"):
            assert each.terminal_event.created_at >= each.wakes_at, "a timer was early"

    @invariant()
    def a_child_is_at_work_for_just_as_long_as_its_call_is_open(self):
        for each in self.calls().filter(kind="agent"):
            assert (each.state == "settled") == bool(each.child.turns.get().ended_at)

    @invariant()
    def each_hook_has_run_or_is_owed_and_they_run_in_order(self):
        for session in self.sessions():
            calls = session.calls.exclude(kind="tool").exclude(deliveries__verdict="early")
            changes = [(each.created_at, each.pk) for each in calls]
            changes += [(each.ended_at, each.pk) for each in session.turns.exclude(ended_at=None)]
            owed = [each.call_id or each.turn_id for each in session.jobs.all()]
            assert hooks.heard[session.pk] + owed == [key for _, key in sorted(changes)], (
                "a hook is lost or out of order"
            )

    def teardown(self):
        """Deadlines and the sweeper are enough to end every turn."""
        self.zombie.thaw()
        hooks.are_failing = False
        for _ in range(16):
            for waiting in self.calls().open():
                expire(waiting)
            self.layover.wake_ups.clear()
            skip_back_off(self.layover)
            self.layover.work()
        states = {turn.state for turn in Turn.objects.filter(session__in=self.sessions())}
        assert states <= {"completed", "cancelled"}, "a turn never ended"
        assert not Hook.objects.filter(session__in=self.sessions()).exists(), "a turn never ended, or a hook never ran"


@pytest.fixture
def explore(layover, client, configure):
    hooked = {"on_finished": hooks.hear, "on_waiting": hooks.hear}
    layover.use(agent_with(*TOOLS, sub_agent("scout", *TOOLS, **hooked), **hooked))
    configure(MAX_ATTEMPTS=100)
    starts.clear()
    with Zombie() as zombie:
        limits = settings(max_examples=30, stateful_step_count=30, phases=[Phase.generate], report_multiple_bugs=False)
        yield lambda: run_state_machine_as_test(seed(7)(lambda: Promises(layover, client, zombie)), settings=limits)


@pytest.mark.long
def test_the_promises_hold_whatever_happens(explore):
    explore()

    assert set(TerminalEvent.objects.values_list("source", flat=True)) >= {
        "handler",
        "callback",
        "deadline",
        "cancel",
        "timer",
        "event",
        "agent",
    }
    assert TerminalEvent.objects.filter(call__kind="question", ok=True).exists()


def test_the_machine_notices_a_missing_fence(explore, layover, client, monkeypatch):
    """These are two of its steps. A random walk takes minutes to come to them."""
    monkeypatch.setattr(Lease, "still_ours", lambda lease: type(lease.row).objects.filter(pk=lease.row.pk))

    with Zombie() as zombie:
        machine = Promises(layover, client, zombie)
        machine.begin(steps=[])
        with pytest.raises(AssertionError, match="a stale worker committed"):
            machine.lose_a_sessions_lease(overtaken=True)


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
