"""Lost wake-ups, dead workers and deadlines."""

import threading
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.agents import RemoteAgent, ToolContext, tool
from sessions_app.engine import sweep as sweeping
from sessions_app.engine.advance import advance
from sessions_app.engine.leases import Lease, stopping
from sessions_app.engine.worker import Lane, OutageLane
from sessions_app.models import Call, Session, TerminalEvent
from sessions_app.models.work import IllegalTransition
from sessions_app.tasks import VERBS
from tests.support.shop import agent_with, expire, past, post, skip_back_off
from tests.support.waiting import eventually
from tests.support.zombie import Zombie, die_in_handler


def parked_on(layover, agent, *steps):
    """A turn whose calls exist, and whose handlers have not started."""
    session = engine.start_session(layover.use(agent), layover.model.script(*steps))
    advance(session.id)
    layover.wake_ups.clear()
    return session.turns.get()


def test_the_sweeper_alone_finishes_a_turn_whose_every_wake_up_is_lost(layover, shop):
    turn = engine.start_session(layover.use(shop.agent), layover.model.script(call("charge", value="a"))).turns.get()

    for _ in range(3):
        layover.wake_ups.clear()
        layover.sweep()
        task, row_id = layover.wake_ups.popleft()
        VERBS[task](row_id)

    turn.refresh_from_db()
    assert (turn.state, shop.ran) == ("completed", ["a"])


def test_the_sweeper_wakes_a_row_once_in_a_lease_period_unless_the_broker_refuses(layover, shop):
    engine.start_session(layover.use(shop.agent), "Hi.")
    layover.wake_ups.clear()

    sweeping.sweep(lambda wake_ups: False)
    layover.sweep()
    layover.sweep()
    assert len(layover.wake_ups) == 1

    Session.objects.update(woken_at=timezone.now() - timedelta(seconds=21))
    layover.sweep()
    assert len(layover.wake_ups) == 2


def test_a_row_that_the_sweeper_fails_on_holds_up_no_other(layover, shop, monkeypatch):
    bad, good = (layover.run(shop.agent, call("build")) for _ in range(2))
    expire(bad.calls.get())
    expire(good.calls.get())
    settle = sweeping.settle
    monkeypatch.setattr(sweeping, "settle", lambda c, *a, **k: 1 / 0 if c.turn_id == bad.id else settle(c, *a, **k))

    layover.sweep()

    assert (layover.resume(bad).state, layover.resume(good).state) == ("parked", "completed")


@pytest.mark.parametrize(
    ("step", "allowance", "read"),
    [
        (call("charge", value="a"), timedelta(hours=1), "The call timed out. It never started."),
        (call("build"), timedelta(days=7), "The call timed out. It never started."),
        (call("refund", cents=1), timedelta(days=7), "The request for approval timed out. The tool did not run."),
        (call("bash", command="true", description="-"), timedelta(days=7), "The request for approval timed out."),
    ],
)
def test_every_wait_has_a_deadline_after_which_the_turn_goes_on(layover, shop, step, allowance, read):
    turn = parked_on(layover, shop.agent, step)
    waiting = turn.calls.get()
    assert abs(waiting.deadline - waiting.created_at - allowance) < timedelta(minutes=1)

    expire(waiting)
    layover.sweep()

    assert (layover.resume(turn).state, shop.ran) == ("completed", [])
    assert read in layover.model.requests[-1].results[0]


def test_a_tool_sets_its_own_deadlines(layover):
    @tool(needs_approval=True, deferred=True, deadline=timedelta(days=30), approval_deadline=timedelta(days=1))
    def ship() -> None: ...

    turn = layover.run(agent_with(ship), call("ship"))
    engine.approve(turn.calls.get())

    assert [round((each.deadline - each.created_at) / timedelta(days=1)) for each in turn.calls.all()] == [1, 30]


def test_an_approval_with_no_deadline_of_its_own_takes_its_tools(layover):
    @tool(needs_approval=True, deadline=timedelta(days=30))
    def ship() -> None: ...

    ask = RemoteAgent("ask", description="-", url="http://127.0.0.1:0", needs_approval=True, deadline=timedelta(days=2))

    turn = layover.run(agent_with(ship, ask), [call("ship"), call("ask", message="Why?")])

    days = {each.name: round((each.deadline - each.created_at) / timedelta(days=1)) for each in turn.calls.all()}
    assert days == {"ship": 30, "ask": 2}


def test_a_callback_after_the_deadline_is_late(layover, shop, client):
    turn = layover.run(shop.agent, call("build"))
    expire(turn.calls.get())
    layover.sweep()

    assert post(client, turn.calls.get(), output="built").json()["verdict"] == "late"

    layover.work()
    assert layover.model.requests[-1].results == ["The call timed out. It had started, so it may have taken effect."]


@pytest.fixture
def unknown(layover, shop):
    turn = parked_on(layover, shop.agent, call("charge", value="a"))
    die_in_handler(turn.calls.get())
    layover.sweep()
    return turn.calls.get()


def test_a_handler_whose_worker_died_is_not_run_again(layover, shop, unknown):
    skip_back_off(layover)
    layover.wake_ups.append(("layover.run_tool", str(unknown.id)))

    assert (layover.resume(unknown.turn).state, unknown.state, shop.ran) == ("parked", "unknown", [])


def test_an_operator_can_retry_an_unknown_outcome_once(layover, shop, unknown):
    engine.retry_call(unknown)
    with pytest.raises(engine.Conflict, match="this one is pending"):
        engine.retry_call(unknown)

    assert (layover.resume(unknown.turn).state, shop.ran) == ("completed", ["a"])


@pytest.mark.parametrize(("failed", "read"), [(False, "by hand"), (True, "The call failed: by hand")])
def test_an_operator_can_resolve_an_unknown_outcome(layover, shop, unknown, failed, read):
    engine.resolve(unknown, "by hand", failed=failed)

    assert (layover.resume(unknown.turn).state, shop.ran) == ("completed", [])
    assert layover.model.requests[-1].results == [read]


def test_an_unknown_outcome_ends_at_its_deadline(layover, unknown):
    expire(unknown)
    layover.sweep()

    assert layover.resume(unknown.turn).state == "completed"
    assert "may have taken effect" in layover.model.requests[-1].results[0]


@pytest.mark.parametrize("deferred", [False, True])
def test_a_handler_that_was_given_up_for_dead_still_counts(layover, deferred):
    @tool(deferred=deferred)
    def thawed() -> str:
        Call.objects.update(lease_until=past())
        layover.sweep()
        assert Call.objects.get().state == "unknown"
        return "true after all"

    turn = layover.run(agent_with(thawed), call("thawed"))

    assert turn.calls.get().state == ("pending" if deferred else "settled")
    assert layover.model.requests[-1].results == ([] if deferred else ["true after all"])


def test_an_idempotent_handler_is_retried_after_a_back_off_with_the_same_key(layover):
    @tool(idempotent=True)
    def again(ctx: ToolContext) -> list:
        return [ctx.attempt, ctx.idempotency_key]

    turn = parked_on(layover, agent_with(again), call("again"))
    die_in_handler(turn.calls.get())
    layover.sweep()
    assert turn.calls.get().due_at > turn.calls.get().started_at + timedelta(seconds=0.9)

    skip_back_off(layover)

    assert layover.resume(turn).state == "completed"
    assert turn.calls.get().terminal_event.output == [2, str(turn.calls.get().id)]


def test_a_handler_that_keeps_killing_workers_fails_its_turn(layover, shop, configure):
    configure(MAX_ATTEMPTS=2)
    turn = parked_on(layover, shop.agent, call("look", value="a"))

    for _ in range(2):
        die_in_handler(turn.calls.get())
        layover.sweep()
        skip_back_off(layover)

    assert layover.resume(turn).error == "Gave up on look after 2 attempts: its worker died or froze each time."


def test_a_session_that_keeps_killing_workers_fails_its_turn(layover, shop, configure):
    configure(MAX_ATTEMPTS=2)
    session = engine.start_session(layover.use(shop.agent), "Hi.")

    for _ in range(2):
        assert Lease.take(Session.objects.ready(), session.id)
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
    racers = [threading.Thread(target=lambda: (advance(session.id), connection.close())) for _ in range(4)]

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
            Lease.take(Session.objects.ready(), session.id)
        before = [rows.count() for rows in (session.checkpoints, session.calls, session.events)]
        zombie.thaw()

    assert [rows.count() for rows in (session.checkpoints, session.calls, session.events)] == before
    assert shop.ran == (["a"] if successor == "has finished" else [])


def test_a_stopping_worker_hands_its_turn_back_and_the_usage_still_counts(layover, shop):
    def stop_then_dawdle(request):
        stopping.set()
        return Slow(300, "Never said.")

    steps = [stop_then_dawdle, "Said by another worker."]
    try:
        turn = layover.run(shop.agent, call("no_such_tool"), lambda request: steps.pop(0))
    finally:
        stopping.clear()
    assert (turn.session.attempts, Session.objects.due().count(), turn.events.committed().count()) == (0, 1, 0)

    layover.sweep()

    assert layover.resume(turn).output == "Said by another worker."
    assert turn.events.filter(type="assistant.usage").count() == 3


def test_the_database_refuses_a_second_terminal_event(layover, shop):
    settled = layover.run(shop.agent, call("look", value="a")).calls.get()

    with pytest.raises(IntegrityError), transaction.atomic():
        TerminalEvent.objects.create(call_id=settled.id, source="operator", ok=False)


def test_an_illegal_transition_names_both_states(layover, shop):
    with pytest.raises(IllegalTransition, match="from completed to running"):
        layover.run(shop.agent, "Done.").move("running")


def test_a_full_lane_queues_work_without_holding_a_thread():
    lane, done, release = Lane(), [], threading.Event()
    lane.width = 1

    def work(row_id):
        done.append(row_id)
        release.wait(30)

    occupant = threading.Thread(target=lane.run, args=(work, "first"))
    occupant.start()
    eventually(lambda: done)
    for row_id in ("second", "third", "second"):
        lane.run(work, row_id)
    assert done == ["first"]

    release.set()
    occupant.join()
    assert done == ["first", "second", "third"]


def test_the_outage_lane_widens_while_tries_succeed_and_narrows_when_one_fails():
    lane, widths = OutageLane(), []
    lane.share(threads=16)

    for failed in [True, *[False] * 7, True]:
        lane.after_try(failed=failed)
        widths.append(lane.width)

    assert widths == [2, 3, 4, 5, 6, 7, 8, 8, 2]
