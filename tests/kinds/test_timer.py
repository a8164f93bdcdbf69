import re
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Sleep, ask_user, sleep, tool
from sessions_app.engine.worker import sweeper
from sessions_app.models import Call, Session, TerminalEvent
from tests.support.rows import fresh, timer
from tests.support.shop import agent_with, past
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_databases

DAY = timedelta(days=1)


def time_read(layover):
    return datetime.fromisoformat(re.search(r"It is now \w+day, (\S+)\.", layover.model.requests[-1].results[0])[1])


def test_a_real_second_passes_and_the_model_reads_the_time_in_the_projects_zone(layover, settings):
    settings.TIME_ZONE, began = "Asia/Tokyo", timezone.now()
    turn = layover.run(agent_with(sleep), call("sleep", seconds=1))

    eventually(lambda: layover.sweep() or layover.resume(turn).ended_at)

    slept = turn.calls.get(kind="timer")
    assert began + timedelta(seconds=1) <= slept.wakes_at <= slept.terminal_event.created_at
    assert (time_read(layover) > began, time_read(layover).utcoffset()) == (True, timedelta(hours=9))


@pytest.mark.parametrize("as_moment", [False, True])
def test_a_week_takes_no_time_in_a_test_and_is_not_cut_short(layover, as_moment):
    how = {"until": (timezone.now() + 7 * DAY).isoformat()} if as_moment else {"seconds": 7 * 86400}
    turn = layover.run(agent_with(sleep), call("sleep", **how), call("sleep", seconds=3600))

    layover.pass_time(7 * DAY - timedelta(minutes=1))
    assert len(layover.model.requests) == 1
    layover.pass_time(timedelta(minutes=62))

    assert (fresh(turn).state, [each.status for each in turn.calls.filter(kind="timer")]) == ("completed", ["woke"] * 2)


@pytest.mark.parametrize("when", [timedelta(0), -DAY, datetime.min.replace(tzinfo=UTC)])
def test_a_time_that_has_passed_needs_no_sweep(layover, when):
    turn = layover.run(agent_with(tool(name="nap")(lambda: Sleep(when))), call("nap"))

    assert (turn.state, layover.model.requests[-1].results[0][:18]) == ("completed", "The sleep is over.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either `seconds` or `until`"),
        ({"seconds": 5, "until": "2020-01-01T00:00:00Z"}, "either `seconds` or `until`"),
        ({"seconds": 0}, "greater than or equal to 1"),
        ({"seconds": 10**9}, "less than or equal"),
        ({"until": "2030-01-01T09:00:00"}, "should have timezone info"),
        ({"until": "2999-01-01T09:00:00Z"}, "The limit is a year"),
    ],
)
def test_the_model_is_told_what_is_wrong_with_its_sleep(layover, arguments, cause):
    turn = layover.run(agent_with(sleep), call("sleep", **arguments))

    assert (turn.state, cause in layover.model.requests[-1].results[0]) == ("completed", True)


def test_an_operator_wakes_it_early_and_cannot_extend_it(layover):
    turn = layover.run(agent_with(sleep), call("sleep", seconds=9999))
    with pytest.raises(engine.Conflict, match="ends at its own time"):
        engine.extend(turn.calls.last(), DAY)

    engine.resolve(turn.calls.last(), "The parcel is here.")

    layover.work()
    (result,) = layover.model.requests[-1].results
    assert re.fullmatch(r"An operator ended the sleep early\. It is now .*\. Their note: The parcel is here\.", result)


def test_the_time_is_that_at_which_the_whole_step_goes_on(layover):
    turn = layover.run(agent_with(sleep, ask_user), [call("sleep", seconds=5), call("ask_user", question="?")])
    layover.pass_time(DAY)
    TerminalEvent.objects.update(created_at=timezone.now() - DAY)

    layover.answer(turn, "Yes.")

    assert timezone.now() - time_read(layover) < timedelta(minutes=1)


def test_a_workers_clock_does_not_decide_that_a_moment_has_passed():
    moment = timezone.now() - timedelta(seconds=10)

    assert Sleep(moment).plan()["columns"] == {"wakes_at": moment.isoformat()}


@pytest.mark.no_runtime
def test_one_sweep_ends_every_timer_that_is_due_and_no_other(layover, monkeypatch):
    monkeypatch.setattr(sweeper, "BATCH", 2)
    due, later = [timer(past()) for _ in range(7)], timer(timezone.now() + timedelta(seconds=30))

    layover.sweep()

    assert (Call.objects.open().get(), {fresh(each).status for each in due}) == (later, {"woke"})
    assert {row for _, row in layover.wake_ups} == {str(each.pk) for each in Session.objects.due()}
    assert Session.objects.due().count() == 7
