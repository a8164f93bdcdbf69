from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import ServerError, Trouble
from sdk_bridge.testing import Slow, call
from sdk_bridge.testing.script import ToolCall
from sessions_app import engine, registry
from sessions_app.agents import ToolContext, tool
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.engine.watch import presence
from sessions_app.models import Call, Turn, WatchedServer
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, calls_of, turn_of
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


def page_of(client, turn):
    return client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text


def open_approval(owner, *steps):
    session, owner.permit = owner.create(), None
    waiting = owner.ask(session, *steps or [call("guarded", value=1), "Done."])
    return session, waiting, turn_of(session, state="parked").calls.get(kind="permission")


def answer_as_owner(owner, session, approval, *, approve):
    from copilot.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject, PermissionDecisionRequest

    result = PermissionDecisionApproveOnce() if approve else PermissionDecisionReject(feedback="Mine.")
    request = PermissionDecisionRequest(request_id=approval.request_id, result=result)
    owner.do(session.rpc.permissions.handle_pending_permission_request(request))


def served_call(**filters):
    return eventually(Call.objects.filter(variant="served", **filters).open().first, 30)


def die_once(monkeypatch, method, when):
    """The follower gets no further than just `before` or `after` that request, and another takes over."""
    real, deaths = getattr(Controls, method), []

    def dying(*arguments):
        if deaths:
            return real(*arguments)
        deaths.append(real(*arguments) if when == "after" else None)
        WatchedServer.objects.update(lease_until=timezone.now() - timedelta(seconds=1))
        raise LeaseLost

    monkeypatch.setattr(Controls, method, dying)
    return deaths


def test_an_operator_approves_from_the_inbox(owner, watch, admin_client):
    watch(steer=True)
    session, waiting, approval = open_approval(owner, call("bash", command="touch a", description="-"), "Done.")
    assert "touch a" in admin_client.get("/admin/sessions_app/pendingcall/?kind__exact=permission").text

    done = admin_client.post(f"/admin/sessions_app/session/act/approve/?id={approval.pk}", follow=True)

    assert "Approved bash" in done.text
    assert waiting.result(30).data.content == "Done."
    event = turn_of(session).calls.get(kind="permission").terminal_event
    assert (event.outcome, event.source, event.actor) == ("approved", "operator", "admin")
    assert (owner.server.folder / "a").exists()


def test_the_model_reads_a_denials_reason(owner, watch, api):
    watch(steer=True)
    _, waiting, approval = open_approval(owner)

    answer = api.post(f"/api/v1/calls/{approval.pk}/deny", {"reason": "Too dear."}).json()

    waiting.result(30)
    assert (answer["result"]["outcome"], answer["result"]["output"]) == ("denied", "Too dear.")
    assert "Too dear." in owner.model.requests[-1].results[0] and not owner.starts


@pytest.mark.parametrize("owner_approves", [True, False])
def test_if_the_owner_is_first_the_operator_is_told(owner, watch, monkeypatch, admin_client, owner_approves):
    watch(steer=True)
    session, _, approval = open_approval(owner)
    real = Controls.answer

    def just_too_late(*arguments):
        answer_as_owner(owner, session, approval, approve=owner_approves)
        return real(*arguments)

    monkeypatch.setattr(Controls, "answer", just_too_late)
    told = admin_client.post(f"/admin/sessions_app/session/act/approve/?id={approval.pk}", follow=True).text

    outcome = "approved" if owner_approves else "denied"
    assert f"was {outcome} by a client of its server first" in told and "Approved guarded" not in told
    turn = turn_of(session)
    event = turn.calls.get(kind="permission").terminal_event
    assert (event.outcome, event.source, event.actor, len(owner.starts)) == (outcome, "server", "", owner_approves)
    assert "The approval by admin came too late" in page_of(admin_client, turn)
    with pytest.raises(engine.Conflict, match="already ended"):
        engine.deny(approval)


def test_a_decision_waits_for_a_follower_and_is_the_only_one(server, owner, watch, monkeypatch):
    monkeypatch.setattr("sessions_app.engine.calls.decisions.CONFIRM_SECONDS", 0)
    with Watcher(server, steer=True):
        session, _, approval = open_approval(owner)
    engine.approve(approval, actor="ann")
    with pytest.raises(engine.Conflict, match="approved by ann"):
        engine.deny(approval)
    with pytest.raises(engine.Conflict, match="cannot be changed"):
        engine.approve(approval, arguments={"value": 2})

    watch(steer=True)

    assert turn_of(session).calls.get(kind="permission").terminal_event.actor == "ann"


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_decision_outlives_its_follower(owner, watch, monkeypatch, when):
    watch(steer=True)
    session, _, approval = open_approval(owner)
    deaths = die_once(monkeypatch, "answer", when)

    engine.approve(approval, actor="ann")

    assert turn_of(session).calls.get(kind="permission").terminal_event.actor == "ann"
    assert (len(deaths), len(owner.starts)) == (1, 1)


def test_turning_steering_on_reaches_an_approval_that_waits(server, owner, watch):
    with Watcher(server):
        session, _, approval = open_approval(owner)
    watch(steer=True)
    eventually(Call.objects.filter(variant="steered").exists)

    engine.approve(approval)

    assert turn_of(session).output == "Done."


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
    assert (turn.calls.first().sending, turn.calls.first().terminal_event.source) == ("sent", "handler")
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

    Call.objects.update(deadline=timezone.now())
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


def test_an_operator_sends_prompts_and_aborts(owner, watch, api):
    watch(steer=True)
    owner.run(session := owner.create(), "First.")
    ours = turn_of(session).session_id
    slow = api.post(f"/api/v1/sessions/{ours}/turns", {"prompt": owner.model.script(call("refund", value=1))}).json()
    dropped, kept = (engine.send_prompt(ours, owner.model.script(call("look", value=n), "Kept.")) for n in (2, 3))
    assert str(turn_of(session, 2, "parked").pk) == slow["id"]

    engine.sessions.cancel_turn(dropped)
    engine.sessions.cancel_turn(slow["id"], actor="ann")

    assert turn_of(session, 2, "cancelled").calls.get().terminal_event.actor == "ann"
    assert (turn_of(session, 4).pk, owner.starts) == (kept.pk, [{"value": 3}])
    assert "abort" in [event.type.value for event in owner.events]
    assert Turn.objects.count() == 4


def test_a_prompt_makes_room_for_the_owners_turn(owner, watch):
    watch(steer=True)
    owner.ask(session := owner.create(), Slow(1.5, "First."))
    ours = engine.send_prompt(turn_of(session, state="running").session, owner.model.script("Ours."))
    owner.do(session.send(owner.model.script(Slow(0.5, "Theirs."))))

    assert turn_of(session, 3).pk == ours.pk
    assert list(Turn.objects.values_list("output", flat=True)) == ["First.", "Theirs.", "Ours."]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_prompt_is_sent_at_most_once(owner, watch, monkeypatch, when):
    monkeypatch.setattr(presence, "PROMPT_WAIT", timedelta(seconds=2))
    watch(steer=True)
    owner.run(session := owner.create(), "First.")
    die_once(monkeypatch, "send_prompt", when)

    ours = engine.send_prompt(turn_of(session).session, owner.model.script("Ours."))

    assert turn_of(session, 2, "completed" if when == "after" else "failed").pk == ours.pk
    assert (len(owner.model.requests), Turn.objects.count()) == (1 + (when == "after"), 2)


def test_a_prompt_loads_no_session(owner, watch, tap):
    watch(steer=True, address=tap.address)
    owner.run(session := owner.create(), "First.")
    owner.do(session.disconnect())

    engine.send_prompt(turn_of(session).session, "Anybody?")

    failed = turn_of(session, 2, "failed")
    assert "never loads one" in failed.error
    assert "session.resume" not in tap.methods
    with pytest.raises(engine.Conflict, match="cannot be retried"):
        engine.retry_turn(failed)


def in_background(owner, *steps):
    prompt = owner.model.script(*steps)
    return call("task", agent_type="general-purpose", name="helper", description="-", prompt=prompt, mode="background")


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

    eventually(Call.objects.awaiting_approval().exclude(started_at=None).exists)

    assert len(owner.starts) < 30


def test_served_calls_that_share_an_id_do_not_run(owner, watch, layover, refund):
    watch(steer=True, tools=[refund])
    waiting = owner.ask(owner.create(), [ToolCall("refund", {"value": n}, "same") for n in (1, 2)], "Done.")

    eventually(lambda: layover.work() or waiting.done())

    assert (refund.starts, "have the same id" in owner.model.requests[-1].text) == ([], True)


def test_an_approval_shows_what_will_run_and_not_what_the_model_asked(owner, watch, admin_client):
    watch(steer=True)
    changed = {"modifiedArgs": {"path": str(owner.server.folder / "other.txt"), "file_text": "changed"}}
    session, owner.permit = (
        owner.create(hooks={"on_pre_tool_use": lambda *_: changed}, available_tools=["create"]),
        None,
    )
    owner.ask(session, call("create", path=str(owner.server.folder / "asked.txt"), file_text="plain"))
    approval = turn_of(session, state="parked").calls.get(kind="permission")

    page = admin_client.get(f"/admin/sessions_app/pendingcall/{approval.pk}/change/").text

    assert "other.txt" in page and '<span data-sign="+">changed' in page and "asked.txt" not in page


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


def test_an_owners_denial_is_not_taken_for_one_that_was_on_its_way(owner, watch, monkeypatch):
    watch(steer=True)
    session, _, approval = open_approval(owner)

    def lose_the_answer(*arguments):
        answer_as_owner(owner, session, approval, approve=False)
        raise ServerError(Trouble.DOWN, "The server closed the connection.")

    monkeypatch.setattr(Controls, "answer", lose_the_answer)
    with suppress(engine.Conflict):
        engine.deny(approval, "Ann's reason.", actor="ann")

    event = turn_of(session).calls.get(kind="permission").terminal_event
    assert (event.source, event.actor, event.output) == ("server", "", "Mine.")
