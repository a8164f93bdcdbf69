import json
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest

from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import ServerError, Trouble
from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.models import Call, Turn
from sessions_app.origins.watched import presence
from sessions_app.origins.watched.models import WatchedSession
from tests.chaos.owners import failed_by_the_server
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, die_once, page_of, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]


def open_approval(owner, *steps):
    session, owner.permit = owner.create(), None
    waiting = owner.ask(session, *steps or [call("guarded", value=1), "Done."])
    return session, waiting, turn_of(session, state="parked").calls.get(kind="permission")


def answer_as_owner(owner, session, approval, *, approve):
    from copilot.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject, PermissionDecisionRequest

    result = PermissionDecisionApproveOnce() if approve else PermissionDecisionReject(feedback="Mine.")
    request = PermissionDecisionRequest(request_id=approval.request_id, result=result)
    owner.do(session.rpc.permissions.handle_pending_permission_request(request))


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


def test_a_decision_waits_for_a_watcher_and_is_the_only_one(server, owner, watch, monkeypatch):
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
def test_a_decision_outlives_its_watcher(owner, watch, monkeypatch, when):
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
    eventually(Call.objects.filter(watched__mode="steered").exists)

    engine.approve(approval)

    assert turn_of(session).output == "Done."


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


def test_a_call_that_the_server_drops_in_a_crash_after_its_approval_is_shown_as_failed(server, owner, watch):
    """The journal is ended on the approval. A kill falls there only now and then."""
    watch(steer=True)
    session, owner.permit = owner.create(), None
    owner.ask(session, [call("guarded", value=1), call("guarded", value=2)], "Done.")
    eventually(lambda: server.written(session.session_id).count('"permission.requested"') == 2)
    eventually(lambda: Call.objects.awaiting_approval().count() == 2)
    first, second = Call.objects.awaiting_approval()
    server.stop()
    last = json.loads(server.written(session.session_id).splitlines()[-1])
    taken = {"requestId": first.request_id, "toolCallId": first.tool_call_id, "result": {"kind": "approved"}}
    event = {**last, "type": "permission.completed", "id": str(uuid.uuid4()), "parentId": last["id"], "data": taken}
    with server.journal(session.session_id).open("a") as journal:
        print(json.dumps(event), file=journal)
    server.start()

    owner.drop()
    owner.connect()
    owner.resume(session.session_id, continue_pending_work=True)
    dropped = eventually(Call.objects.filter(kind="tool", tool_call_id=first.tool_call_id, state="settled").first)
    eventually(lambda: WatchedSession.objects.get().is_loaded)
    engine.approve(second)

    assert (turn_of(session).output, owner.starts) == ("Done.", [second.arguments])
    assert (dropped.status, "was interrupted" in dropped.result.output) == ("failed", True)
    server.wait_until_written(session.session_id, "was interrupted")
    journal = map(json.loads, server.written(session.session_id).split("\n")[:-1])
    assert list(failed_by_the_server(journal)) == [first.tool_call_id]  # as the chaos run's judge reads it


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


def test_a_deletion_is_noticed_while_a_read_waits(owner, watch, monkeypatch):
    monkeypatch.setattr("sdk_bridge.copilot.watch.feed.WAIT_MILLISECONDS", 30_000)
    watch()
    owner.ask(session := owner.create(), call("refund", value=7))
    turn_of(session, state="parked")

    owner.do(session.disconnect())
    owner.do(owner.client.delete_session(session.session_id))

    eventually(Turn.objects.filter(state="cancelled").exists, 15)
