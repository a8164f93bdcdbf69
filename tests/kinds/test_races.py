"""An event against its wait, a parent against its child, and the sweeper against them all."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import transaction
from django.test import Client

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.agents import WaitFor
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.calls import handlers
from sessions_app.engine.calls.kind import Received
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db.locks import lock_session
from sessions_app.engine.jobs import queue
from sessions_app.engine.sessions import cancel_turn
from sessions_app.engine.turns import end_turn
from sessions_app.models import Call, Delivery, Hook, KeyedEvent, Session, Turn
from tests.support.races import in_thread, race
from tests.support.rows import child_turn, failing_hook, fresh, parked_call, timer
from tests.support.shop import agent_with, expire, parked_on, past, skip_back_off, sub_agent

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("layover")]
no_runtime = pytest.mark.no_runtime


def opening(key="k"):
    running = parked_call("tool", state="running", lease_until=past())
    return lambda: handlers.store_result(running, ok=True, output=WaitFor(key))


def outputs():
    return [each.status == "pending" or each.terminal_event.output for each in Call.objects.filter(kind="event")]


@contextmanager
def held(row):
    """As by a host's transaction. Work in the block has to be done in another thread."""
    with transaction.atomic():
        lock_session(row.session_id)
        yield


@no_runtime
def test_a_wait_that_opens_while_its_event_is_being_stored_gets_it():
    verdict, _ = race(lambda: engine.deliver("k", "paid"), opening())

    assert (verdict, outputs()) == ("early", ["paid"])


@no_runtime
def test_an_event_that_comes_while_its_wait_is_opening_settles_it():
    _, verdict = race(opening(), lambda: engine.deliver("k", "paid"))

    assert (verdict, outputs()) == ("accepted", ["paid"])


@no_runtime
def test_of_two_waits_that_open_at_once_one_gets_the_early_event():
    engine.deliver("k", "paid")

    race(opening(), opening())

    assert sorted(map(str, outputs())) == ["True", "paid"]


@no_runtime
@pytest.mark.parametrize(("second_id", "second_verdict"), [("1", "duplicate"), ("2", "early")])
def test_of_two_events_at_once_one_settles_the_wait(second_id, second_verdict):
    opening()()

    verdicts = race(lambda: engine.deliver("k", 1, event_id="1"), lambda: engine.deliver("k", 2, event_id=second_id))

    assert (verdicts, outputs()) == (("accepted", second_verdict), [1])


@no_runtime
@pytest.mark.parametrize("end", ["deadline", "cancel"])
@pytest.mark.parametrize("is_next_wait_first", [False, True])
def test_an_event_whose_wait_ends_just_as_it_comes_goes_to_the_next_wait(layover, end, is_next_wait_first):
    expire(ending := parked_call("event", key="k"))
    end_it = layover.sweep if end == "deadline" else lambda: engine.cancel(ending.session_id)
    race(end_it, lambda: engine.deliver("k", "paid"), before=settle)

    for step in [opening(), layover.sweep][:: 1 if is_next_wait_first else -1]:
        step()

    assert (sorted(map(str, outputs())), ending.deliveries.get().verdict) == (["None", "paid"], "late")


@no_runtime
def test_an_unused_event_is_offered_afresh_while_the_next_wait_opens(layover):
    ending = parked_call("event", key="k")
    race(lambda: engine.cancel(ending.session_id), lambda: engine.deliver("k", "paid"))

    race(inbox.settle_owed_waits, opening())

    assert sorted(map(str, outputs())) == ["None", "paid"]


@no_runtime
def test_a_sweep_passes_over_the_deadlines_of_locked_children(layover):
    children, other = [child_turn() for _ in range(8)], parked_call()
    for overdue in (*(child.session.parent_call for child in children), other):
        expire(overdue)
    with transaction.atomic():
        for child in children:
            lock_session(child.session_id)

        in_thread(layover.sweep).result(5)

    assert list(Call.objects.filter(state="settled")) == [other]


def test_a_child_waits_out_an_outage_while_its_parent_is_locked(layover):
    turn = parked_on(layover, agent_with(sub_agent("scout")), call("scout", message=layover.model.script(Fail(503))))
    child = turn.calls.get().child

    with held(turn):
        in_thread(lambda: layover.worker.perform("layover.advance", child.id)).result(8)

    assert Session.objects.in_outage().get() == child


@no_runtime
def test_a_locked_session_delays_only_its_own_wait_for_an_event(layover):
    locked, free = (parked_call("event", key="k") for _ in range(2))
    with held(locked):
        assert in_thread(lambda: engine.deliver("k", "paid")).result(5) == "accepted"
        in_thread(layover.sweep).result(5)
        assert (fresh(locked).state, fresh(free).state) == ("pending", "settled")

    layover.sweep()

    assert outputs() == ["paid"] * 2


@no_runtime
def test_a_wait_is_kept_while_a_hosts_transaction_holds_its_key(layover):
    open_wait = opening()
    with transaction.atomic():
        engine.deliver("k", "paid")
        in_thread(open_wait).result(5)

    layover.sweep()

    assert outputs() == ["paid"]


@no_runtime
def test_two_rejections_at_once_keep_to_the_cap():
    def reject():
        inbox.reject(Received("{"), "Not JSON.")

    for _ in range(24):
        reject()

    race(reject, reject)

    assert Delivery.objects.count() == 25


@no_runtime
def test_a_sweep_does_not_wait_for_an_expired_event_that_is_locked(layover):
    engine.deliver("k")
    KeyedEvent.objects.update(expires_at=past())
    with transaction.atomic():
        KeyedEvent.objects.update(is_claimed=True)

        in_thread(layover.sweep).result(5)

    assert KeyedEvent.objects.count() == 1


@no_runtime
def test_a_timer_that_is_being_woken_ends_once_and_holds_up_no_other(layover):
    woken, other = timer(past()), timer(past())

    race(lambda: engine.resolve(woken), layover.sweep)

    assert [fresh(each).terminal_event.source for each in (woken, other)] == ["operator", "timer"]


@pytest.mark.parametrize(("ending", "state"), [("Found.", "completed"), (Fail(400), "failed")])
@pytest.mark.parametrize("is_child_first", [True, False])
def test_a_parents_cancel_and_its_childs_end_do_not_deadlock(layover, caplog, ending, state, is_child_first):
    turn = parked_on(layover, agent_with(sub_agent("scout")), call("scout", message=layover.model.script(ending)))
    child = turn.calls.get().child

    def end():
        layover.worker.perform("layover.advance", child.id)

    def cancel():
        engine.cancel(turn.session_id)

    if is_child_first:
        race(end, cancel, before=end_turn)
    else:
        race(cancel, end, before=settle)

    ended = child.turns.get().state, turn.calls.get().terminal_event.source
    assert (fresh(turn).state, ended) == ("cancelled", (state, "agent") if is_child_first else ("cancelled", "cancel"))
    assert "deadlock" not in caplog.text


@no_runtime
@pytest.mark.parametrize("way", ["session", "turn", "console"])
def test_a_parent_and_its_child_are_cancelled_at_once(admin_user, monkeypatch, way):
    monkeypatch.setattr("sessions_app.lock_waits.BRIEF_SECONDS", 10)  # or a request would give way, and try again
    child, client = child_turn(), Client()
    client.force_login(admin_user)
    cancel_child = {
        "session": lambda: engine.cancel(child.session_id),
        "turn": lambda: cancel_turn(child),
        "console": lambda: client.post(ACTIONS["cancel"].url([child], "/")),
    }[way]

    race(lambda: engine.cancel(child.session.parent_id), cancel_child, before=end_turn)

    assert [turn.state for turn in Turn.objects.all()] == ["cancelled"] * 2


@no_runtime
def test_a_deadline_and_a_grandchilds_end_do_not_deadlock(layover):
    grandchild = child_turn(child := child_turn())
    expire(child.session.parent_call)

    race(lambda: cancel_turn(grandchild), layover.sweep, before=end_turn)
    layover.sweep()

    assert [fresh(each).state for each in (child, grandchild)] == ["cancelled"] * 2
    assert fresh(child.session.parent_call).status == "timed out"


@no_runtime
def test_the_sweeper_does_not_fail_a_child_whose_parent_is_locked(layover, monkeypatch):
    monkeypatch.setattr("sessions_app.engine.worker.sweeper.SWEEP_LOCK_SECONDS", 30)
    child = child_turn()
    parked_call("tool", turn=child, state="running", lease_until=past(), attempts=10, tool_idempotent=True)
    with held(child.session.parent_call):
        in_thread(layover.sweep).result(5)

    layover.sweep()

    assert fresh(child).state == "failed"


@no_runtime
def test_a_hook_that_is_added_while_the_one_before_is_removed_becomes_due(layover):
    layover.use(agent_with(on_finished=print))
    first = failing_hook(turn := parked_call().turn)

    race(lambda: cancel_turn(turn), lambda: queue.remove(first))

    assert Hook.objects.due().count() == 1


@no_runtime
def test_a_hook_runs_once_although_its_session_stays_locked(layover):
    heard = []
    layover.use(agent_with(on_finished=heard.append))
    engine.cancel((job := parked_call()).session)
    hook = Hook.objects.get()
    with held(job):
        assert in_thread(lambda: layover.worker.perform("layover.run_hook", hook.pk)).exception(5)

    Hook.objects.update(lease_until=past() - timedelta(seconds=1))
    skip_back_off(layover)
    layover.work()

    assert (len(heard), Hook.objects.count()) == (1, 0)
