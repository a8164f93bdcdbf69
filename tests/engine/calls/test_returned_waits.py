from datetime import UTC, date, datetime, timedelta

import pytest
from django.utils.translation import gettext_lazy

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Ask, Sleep, WaitFor, tool
from sessions_app.engine.calls.handler_results import store_result
from sessions_app.models import Call
from tests.support import clis
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, parked_on, past, skip_back_off, unload
from tests.support.zombie import die_in_handler

WEEK = timedelta(weeks=1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Ask(" "), "A question must be text"),
        (lambda: Ask(None), "A question must be text"),
        (lambda: Ask("?" * 16_001), "16,001 characters"),
        (lambda: Ask("Which?", "ab"), "have to be a list"),
        (lambda: Ask("Which?", ["a", ""]), "A choice must be text"),
        (lambda: Ask("Which?", [("y", "Yes")]), "one text, not a tuple"),
        (lambda: Ask("Which?", range(51)), "51 choices"),
        (lambda: Ask("Which?", timeout=5), "positive timedelta"),
        (lambda: Sleep(5), "not int"),
        (lambda: Sleep(date(2030, 1, 1)), "not date"),
        (lambda: Sleep(datetime(2030, 1, 1)), "has no time zone"),
        (lambda: Sleep(timedelta(days=367)), "The limit is a year"),
        (lambda: Sleep(datetime.max.replace(tzinfo=UTC)), "The limit is a year"),
        (lambda: WaitFor(""), "printable text"),
        (lambda: WaitFor("a\0"), "printable text"),
        (lambda: WaitFor(7), "printable text"),
        (lambda: WaitFor("k" * 256), "256 characters"),
        (lambda: WaitFor("k", timeout=timedelta(0)), "positive timedelta"),
    ],
)
def test_a_wait_that_cannot_work_names_the_cause(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_choices_may_be_lazy_texts_numbers_or_repeated():
    assert Ask(gettext_lazy("Which?"), (each for each in [7, "7", gettext_lazy("Yes")])).choices == ("7", "Yes")


@pytest.mark.parametrize("version", clis.EVERY, indirect=True)
@pytest.mark.parametrize("restored", [False, True])
def test_the_handler_runs_once_and_the_model_reads_only_the_wait(layover, restored):
    starts = []

    @tool
    async def confirm() -> Ask:
        starts.append(1)
        return Ask("Sure?")

    turn = layover.run(agent_with(confirm), call("confirm"))
    assert [(each.kind, each.state) for each in turn.calls.all()] == [("tool", "settled"), ("question", "pending")]
    if restored:
        unload(layover)

    assert layover.answer(turn, "<sure>").state == "completed"

    text = layover.model.requests[-1].text
    assert (starts, text.count("<sure>"), "It returned" in text) == ([1], 1, False)


def test_a_wait_after_an_approval_keeps_the_note_on_changed_arguments(layover):
    @tool(needs_approval=True)
    def bill(cents: int) -> WaitFor:
        return WaitFor(f"paid:{cents}")

    turn = layover.run(agent_with(bill), call("bill", cents=9))
    engine.approve(turn.calls.get(), arguments={"cents": 5})
    layover.work()

    assert layover.deliver("paid:5", "Paid.") == "accepted"
    assert layover.model.requests[-1].results[0].endswith('to {"cents": 5}.]\n\nPaid.')


@pytest.mark.parametrize(
    ("wait", "deadline", "expected"),
    [
        (Ask("?"), None, WEEK),
        (WaitFor("k"), None, WEEK),
        (WaitFor("k"), 2 * WEEK, 2 * WEEK),
        (Ask("?", timeout=3 * WEEK), 2 * WEEK, 3 * WEEK),
        (Sleep(3 * WEEK), timedelta(minutes=1), 3 * WEEK),
    ],
)
def test_a_waits_deadline_is_its_own_or_its_tools_or_the_setting(layover, wait, deadline, expected):
    turn = layover.run(agent_with(tool(name="wait", deadline=deadline)(lambda: wait)), call("wait"))

    waiting = turn.calls.open().get()
    assert abs(waiting.deadline - waiting.created_at - expected) < timedelta(seconds=5)


@pytest.mark.parametrize("value", [[Ask("a"), Ask("b")], {"wait": Sleep(WEEK)}])
def test_a_wait_inside_a_result_is_not_taken_for_data(layover, value):
    layover.run(agent_with(tool(name="job")(lambda: value)), call("job"))

    assert "returned a wait inside a" in layover.model.requests[-1].results[0]


def test_a_deferred_tool_cannot_return_a_wait(layover):
    layover.run(agent_with(tool(name="job", deferred=True)(lambda: WaitFor("k"))), call("job"))

    assert "returned WaitFor, which a deferred tool cannot" in layover.model.requests[-1].results[0]


def test_a_zombie_that_returns_late_opens_no_second_wait_and_ends_none(layover):
    turn = parked_on(layover, agent_with(tool(name="ask", idempotent=True)(lambda: Ask("Which?"))), call("ask"))
    die_in_handler(frozen := turn.calls.get())
    layover.sweep()
    skip_back_off(layover)
    layover.work()

    store_result(frozen, ok=True, output=Ask("Which?"))
    store_result(frozen, ok=False, output="It broke.")

    assert [each.state for each in turn.calls.all()] == ["settled", "pending"]


@pytest.mark.no_runtime
def test_a_wait_that_comes_after_a_cancel_does_not_open(layover):
    running = parked_call("tool", state="running", lease_until=past())
    engine.cancel(running.session)

    store_result(running, ok=True, output=Ask("Which?"))

    assert (Call.objects.get().status, "It returned Ask" in fresh(running).kept_result["output"]) == ("cancelled", True)


@pytest.mark.no_runtime
def test_a_wait_that_was_kept_while_its_session_was_locked_is_opened_by_the_sweeper(layover):
    moment = datetime.now(UTC) + WEEK
    kept = {"ok": True, "output": "-", "wait": Sleep(moment).plan()}
    parked_call("tool", state="running", lease_until=past(), kept_result=kept)

    layover.sweep()

    assert list(Call.objects.open().values_list("kind", "wakes_at", "deadline")) == [("timer", moment, moment)]
