from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.testing import Slow, call
from sdk_bridge.testing.script import ToolCall
from sessions_app import engine
from sessions_app.agents import Ask, Sleep, ToolContext, WaitFor, tool
from sessions_app.declarations import registry
from sessions_app.engine.wake import RUN_TOOL, wake
from sessions_app.models import Call, Turn
from sessions_app.origins.watched import presence
from tests.support import clis
from tests.support.shop import sub_agent
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, calls_of, die_once, page_of, turn_of
from tests.support.zombie import die_in_handler

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]


@pytest.fixture
def refund():
    starts = []

    @tool
    def refund(value: int) -> str:
        starts.append(value)
        return f"<refunded {value}>"

    vars(refund)["starts"] = starts
    return refund


def served_call(**filters):
    found = eventually(Call.objects.filter(watched__mode="served", **filters).open().first, 30)
    wake(RUN_TOOL, found.id)  # the watcher sends its own only a moment after the commit
    return found


def in_background(owner, *steps):
    prompt = owner.model.script(*steps)
    return call("task", agent_type="general-purpose", name="helper", description="-", prompt=prompt, mode="background")


@pytest.mark.parametrize("when", [None, "before", "after"])
def test_a_served_tool_runs_once_and_its_result_is_read_once(owner, watch, layover, refund, monkeypatch, when):
    watch(steer=True, tools=[refund])
    if when:
        die_once(monkeypatch, "answer", when)
    waiting = owner.ask(session := owner.create(), [call("refund", value=7), call("look", value=1)], "Done.")
    served_call()

    layover.work()

    waiting.result(30)
    turn = turn_of(session)
    assert calls_of(turn) == [("refund", "succeeded", "<refunded 7>"), ("look", "succeeded", "<1>")]
    assert (refund.starts, owner.model.requests[-1].results) == ([7], ["<refunded 7>", "<1>"])
    assert (turn.calls.first().watched.sending, turn.calls.first().terminal_event.source) == ("sent", "handler")
    assert turn.session.due_at is None


def test_history_runs_no_handler(server, owner, watch, layover, refund):
    session = owner.create()
    owner.ask(session, call("refund", value=7))
    eventually(lambda: "external_tool.requested" in {event.type.value for event in owner.events})
    owner.do(session.abort())

    watch(steer=True, tools=[refund])

    assert calls_of(turn_of(session, state="cancelled")) == [("refund", "cancelled", None)]
    layover.work()
    assert refund.starts == []


def test_bad_arguments_and_a_passed_deadline_are_answers_too(owner, watch, layover, refund, admin_client):
    watch(steer=True, tools=[refund])
    waiting = owner.ask(owner.create(), call("refund", value="x"), call("refund", value=7), "Done.")
    late = served_call(number=2)
    assert "its own limit of 30 min" in page_of(admin_client, late.turn)

    Call.objects.update(deadline=Now())
    layover.sweep()

    waiting.result(30)
    invalid, timed_out = owner.model.requests[-1].results
    assert ("Invalid arguments" in invalid, "timed out" in timed_out, refund.starts) == (True, True, [])


def test_a_served_tool_keeps_its_approval_and_its_callback(owner, watch, layover, client):
    urls = []

    @tool(needs_approval=True, deferred=True)
    def charge(ctx: ToolContext, value: int) -> None:
        urls.append((value, ctx.callback_url))

    watch(steer=True, tools=[charge])
    waiting = owner.ask(session := owner.create(), call("charge", value=1), call("charge", value=2), "Done.")
    engine.deny(served_call(kind="permission"), "No.")
    engine.approve(served_call(kind="permission"), arguments={"value": 3})
    layover.work()
    ((value, url),) = urls
    assert client.post(f"{url}/result", '"<paid>"', "application/json").status_code == 202

    waiting.result(30)
    denied, paid = owner.model.requests[-1].results
    assert (value, "No." in denied, "<paid>" in paid, "changed its arguments" in paid) == (3, True, True, True)
    assert [each[1] for each in calls_of(turn_of(session))] == ["denied", "approved", "succeeded"]


def test_a_dead_handler_waits_for_an_operator(owner, watch, layover, refund):
    watch(steer=True, tools=[refund])
    waiting = owner.ask(owner.create(), call("refund", value=7), "Done.")
    served = served_call()
    assert die_in_handler(served)
    layover.sweep()
    layover.work()
    assert Call.objects.get().state == "unknown"

    engine.resolve(served, "<by hand>")

    waiting.result(30)
    assert (refund.starts, owner.model.requests[-1].results) == ([], ["<by hand>"])


@pytest.mark.parametrize("owner_is_late", [False, True])
def test_a_result_waits_out_a_restart(server, owner, watch, layover, refund, monkeypatch, admin_client, owner_is_late):
    if owner_is_late:
        monkeypatch.setattr(presence, "UNLOADED_WAIT", timedelta(0))
    watch(steer=True, tools=[refund])
    session, owner.permit = owner.create(), None
    owner.ask(session, [call("refund", value=7), call("guarded", value=1)], "Done.")
    turn = served_call().turn
    server.wait_until_written(session.session_id, "permission.requested")
    eventually(turn.calls.filter(kind="permission").exists)
    server.stop()
    layover.work()
    assert "waits to be sent to the server" in page_of(admin_client, turn)

    server.start()
    if owner_is_late:
        turn_of(session, state="failed")
    owner.drop()
    owner.connect()
    owner.resume(session.session_id, continue_pending_work=True)
    engine.approve(eventually(Call.objects.awaiting_approval().filter(turn__number=1 + owner_is_late).first))

    assert turn_of(session, 1 + owner_is_late).output == "Done."
    layover.work()
    assert (refund.starts, sorted(owner.model.requests[-1].results)) == ([7], ["<1>", "<refunded 7>"])
    assert Call.objects.count() == 3 * (1 + owner_is_late)


@pytest.mark.parametrize("prompt_comes_first", [False, True])
def test_a_background_sub_agent_keeps_its_calls(owner, watch, layover, refund, monkeypatch, prompt_comes_first):
    monkeypatch.setattr(presence, "QUIET_SECONDS", 0)
    watch(steer=True, tools=[refund])
    session, owner.permit = owner.create(), None
    helper = in_background(owner, Slow(1.5, [call("refund", value=7), call("guarded", value=1)]), "Inner.")
    owner.ask(session, helper, "Started.", "Finished.", "Finished.")
    approval, _ = eventually(Call.objects.awaiting_approval().first), served_call()
    if prompt_comes_first:
        owner.ask(session, "Second.", "Finished.", "Finished.")
        turn_of(session, 2, "parked")

    engine.approve(approval)
    layover.work()

    turn = turn_of(session, 1 + prompt_comes_first)
    assert {("refund", "succeeded", "<refunded 7>"), ("guarded", "approved", None)} <= set(calls_of(turn))
    assert (refund.starts, Turn.objects.first().output) == ([7], "Started." if prompt_comes_first else "Finished.")


def test_an_approval_is_announced_while_other_work_goes_on(owner, watch):
    watch(steer=True)
    session, owner.permit = owner.create(), None
    busy = [Slow(0.3, call("look", value=number)) for number in range(30)]
    owner.ask(session, in_background(owner, *busy, "Inner."), call("guarded", value=1))

    eventually(Call.objects.awaiting_approval().exclude(watched__announced_at=None).exists)

    assert len(owner.starts) < 30


def test_served_calls_that_share_an_id_do_not_run(owner, watch, layover, refund):
    watch(steer=True, tools=[refund])
    waiting = owner.ask(owner.create(), [ToolCall("refund", {"value": n}, "same") for n in (1, 2)], "Done.")

    eventually(lambda: layover.work() or waiting.done())

    assert (refund.starts, "have the same id" in owner.model.requests[-1].text) == ([], True)


def test_a_cancel_keeps_a_served_handler_from_starting_and_its_row_has_no_token(server, owner, layover):
    starts = []

    @tool
    def refund(value: str) -> None:
        starts.append(value)

    with Watcher(server, steer=True, tools=[refund]) as watcher:
        owner.ask(owner.create(), call("refund", value=server.token))
        served = served_call()

    with registry.registered(watcher.declaration):
        engine.cancel(served.session)
        layover.work()

    assert (starts, Call.objects.get().status, served.arguments) == ([], "cancelled", {"value": "[redacted]"})


def test_nothing_is_approved_for_an_owner_that_has_left(owner, watch, layover, refund, admin_client, monkeypatch):
    monkeypatch.setattr("sdk_bridge.copilot.watch.feed.WAIT_MILLISECONDS", 30_000)
    watch(steer=True, tools=[tool(needs_approval=True)(refund.function)])
    owner.ask(session := owner.create(), call("refund", value=7))
    approval = served_call()
    assert approval.deadline < timezone.now() + timedelta(minutes=30)
    with pytest.raises(engine.Conflict, match="cannot move"):
        engine.extend(approval, timedelta(days=1))

    owner.do(session.disconnect())

    eventually(lambda: "nothing may come of it" in admin_client.get("/admin/sessions_app/pendingcall/").text, 15)
    with pytest.raises(engine.Conflict, match="no client has this session loaded"):
        engine.approve(approval)
    owner.do(owner.client.delete_session(session.session_id))
    assert "Send a prompt" not in page_of(admin_client, turn_of(session, state="cancelled"))
    with pytest.raises(engine.Conflict, match="no longer has"):
        engine.send_prompt(approval.session, "Hello?")


def test_a_result_that_the_model_never_got_needs_attention(owner, watch, layover, refund, admin_client):
    watch(steer=True, tools=[refund])
    owner.ask(session := owner.create(), call("refund", value=7))
    served_call()
    owner.do(session.disconnect())
    layover.work()

    owner.run(owner.resume(session.session_id), "Afresh.")

    assert "did not get Layover" in page_of(admin_client, turn_of(session, 2))
    assert "Result not delivered" in admin_client.get("/admin/sessions_app/").text


def test_a_served_tool_may_return_a_wait(owner, watch, layover):
    waits = {7: Ask("Which?"), 8: WaitFor("paid"), 9: Sleep(timedelta(minutes=5)), 10: Sleep(timedelta(hours=1))}

    def refund(value: int) -> object:
        return waits[value]

    watch(steer=True, tools=[tool(refund)])
    waiting = owner.ask(owner.create(), [call("refund", value=value) for value in waits], "Done.")
    eventually(lambda: layover.work() or Call.objects.open().exclude(kind="tool").count() == 4)

    engine.answer(Call.objects.get(kind="question"), "<answer>")
    engine.deliver("paid", "<paid>")
    layover.pass_time(timedelta(minutes=31))

    waiting.result(30)
    results = [each[:18] for each in owner.model.requests[-1].results]
    assert results == ["<answer>", "<paid>", "The sleep is over.", "The call timed out"]


def test_a_served_tool_may_be_an_agent(owner, watch, layover, switch_cli):
    switch_cli(clis.cli())  # for the child
    watch(steer=True, tools=[layover.use(sub_agent("refund"))])
    waiting = owner.ask(owner.create(), call("refund", message=layover.model.script("<found>")), "Done.")

    eventually(lambda: layover.work() or waiting.done())

    assert owner.model.requests[-1].results == ["<found>"]
