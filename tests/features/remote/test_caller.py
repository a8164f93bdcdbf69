"""Layover as the caller, against answers that real eve cannot be made to give."""

from unittest.mock import patch

import httpx
import pytest
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.models import Delegation, Notification, Peer, Session
from tests.support.deployment import envelope
from tests.support.shop import agent_with, expire, post, skip_back_off

USAGE = {"inputTokens": 3, "outputTokens": 2, "cacheReadTokens": 0, "cacheWriteTokens": 0}


@pytest.fixture
def delegate(layover, peer):
    scout = RemoteAgent("scout", description="-", url=f"{peer.url}/", token="a-secret-bearer\n")  # as from a file
    return lambda: layover.run(agent_with(scout), call("scout", message="hi"))


def flat(client, remote, **fields):
    body = {"callId": str(remote.id), "subagentName": "scout", "sessionId": "far", **fields}
    return client.post(remote.callback_url, body, content_type="application/json").json().get("verdict")


def failure(message, outcome=None):
    error = {"code": "FAILED", "message": message}
    if not outcome:
        return {"kind": "session.failed", "error": error}
    return {
        "kind": "turn.failed",
        "error": error,
        "outcome": {"kind": outcome, "result": {"kind": "failed", "error": error}},
    }


def interaction(kind, key="i1", **data):
    return {"kind": "subagent-interaction", "events": [{"type": kind, "data": {"interactionId": key, **data}}]}


def paths(peer):
    return [request.path.removeprefix("/eve/v1/session").partition("?")[0] for request in peer.requests]


def again(layover, times=1):
    for _ in range(times):
        skip_back_off(layover)
        layover.work()


@pytest.mark.parametrize(
    ("body", "verdict", "dialect"),
    [
        ({"kind": "session.completed", "output": "x", "usage": USAGE}, "accepted", "session"),
        ({"kind": "turn.completed", "output": {"a": 1}, "outcome": {"kind": "parked"}}, "accepted", "turn"),
        (failure('Step "step//eve@0.27.6//turnStep" failed after 3 retries: broke'), "accepted", "session"),
        (failure('Step "step//eve@0.27.6//fireSessionCallbackStep" failed after 3 retries: x'), "held", "session"),
        (failure("The agent invocation was cancelled.", "parked"), "accepted", "turn"),
        (failure("fetch failed", "parked"), "accepted", "turn"),
        (failure("This session needs a person's answer.", "terminal"), "accepted", "turn"),
        (failure("fetch failed", "terminal"), "held", "turn"),
        (failure("Turn callback failed with HTTP 503.", "terminal"), "held", "turn"),
        (failure("The operation was aborted due to timeout", "terminal"), "held", "turn"),
        (failure('Step "x//notifyTurnCallerStep" failed after 3 retries: x', "terminal"), "held", "turn"),
        (interaction("interaction.opened", request={"kind": "approval"}), "noted", "turn"),
        (interaction("response.admitted"), "noted", "turn"),
        ({"kind": "subagent-interaction", "events": [None, {"data": 1}]}, "noted", "turn"),
        ({"kind": "turn.started"}, "rejected", "session"),
    ],
)
def test_each_shape_of_callback_gets_its_verdict(client, delegate, body, verdict, dialect):
    remote = delegate().calls.get()

    flat(client, remote, **body)

    remote.refresh_from_db()
    assert list(remote.deliveries.values_list("verdict", "dialect")) == [(verdict, dialect)]
    assert (remote.state == "settled") == (verdict == "accepted")


def test_a_dispatch_is_repeated_with_the_same_operation_and_then_given_up(layover, peer, delegate, configure):
    configure(MAX_ATTEMPTS=3)
    peer.answer = lambda request: (503, {"error": f"busy, {request.headers['Authorization']}"})
    turn = delegate()

    again(layover, 3)

    assert [request.body["operationId"] for request in peer.requests] == [f"layover:{turn.calls.get().id}"] * 3
    failure = turn.calls.get().terminal_event.output
    assert failure == "Remote agent scout was not started. It answered HTTP 503: busy, Bearer [redacted]"


@pytest.mark.parametrize(("answer", "words"), [((307, {}), "HTTP 307"), ((200, "<html>"), "no usable sessionId")])
def test_a_redirect_or_a_strangers_answer_fails_the_call(layover, peer, delegate, answer, words):
    peer.answer = lambda request: answer

    assert delegate().state == "completed"
    assert (paths(peer), words in layover.model.requests[-1].results[0]) == ([""], True)


def test_a_mismatch_names_both_sides(layover, peer, delegate, admin_client):
    peer.answer = lambda request: (409, {"code": "REMOTE_AGENT_PROTOCOL_MISMATCH", "protocolVersion": 4})

    delegate()

    words = "remote protocol 4, and Layover speaks 1 to 3."
    assert (words in layover.model.requests[-1].results[0], Peer.objects.get().protocol) == (True, None)
    assert words in admin_client.get("/admin/sessions_app/peer/").text


def test_a_callback_may_come_before_the_create_request_is_answered(layover, peer, delegate, web):
    def call_back_first(request):
        if to := request.body.get("callback"):
            httpx.post(to["url"], json=envelope(to["callId"], output="early")).raise_for_status()
        return 202, {"sessionId": "far"}

    peer.answer = call_back_first

    assert delegate().state == "completed"
    assert ([request.results for request in layover.model.requests], paths(peer)) == ([[], ["early"]], ["", "/far/end"])


def test_a_held_failure_stands_once_the_stream_has_failed_a_few_times(layover, client, peer, delegate):
    turn = delegate()
    peer.answer = lambda request: (503, {})
    flat(client, turn.calls.get(), **failure("fetch failed", "terminal"))

    again(layover, 3)
    assert layover.resume(turn).state == "parked"
    again(layover)

    assert (layover.resume(turn).state, "fetch failed" in layover.model.requests[-1].results[0]) == ("completed", True)


def test_a_true_callback_still_beats_a_held_failure(layover, client, delegate):
    remote = delegate().calls.get()

    assert flat(client, remote, **failure("fetch failed", "terminal")) == "held"
    assert flat(client, remote, kind="turn.completed", output="true") == "accepted"
    assert flat(client, remote, **failure("fetch failed", "terminal")) == "conflict"


def test_polls_back_off_and_an_unreadable_stream_fails_nothing(layover, peer, delegate):
    turn, pauses = delegate(), []
    for _ in range(8):
        pauses.append(round((Delegation.objects.get().due_at - timezone.now()).total_seconds() / 5) * 5)
        again(layover)
    peer.answer = lambda request: (403, {})

    again(layover, 12)

    assert pauses == [5, 10, 20, 40, 80, 160, 300, 300]
    assert (layover.resume(turn).state, Delegation.objects.get().last_error) == ("parked", "It answered HTTP 403")


def test_a_deadline_tells_the_callee_to_stop_and_withdraws_its_approvals(layover, client, peer, delegate):
    turn = delegate()
    remote = turn.calls.get()
    for _ in range(2):
        flat(client, remote, **interaction("interaction.opened", request={"kind": "approval"}))

    expire(remote)
    layover.sweep()

    assert (layover.resume(turn).state, paths(peer)) == ("completed", ["", "/far/cancel", "/far/end"])
    assert [each.terminal_event.outcome for each in turn.calls.all()] == ["timed out", "cancelled"]
    assert Delegation.objects.get().due_at is None


def test_an_approval_that_was_answered_elsewhere_is_withdrawn_and_a_question_is_shown(layover, client, peer, delegate):
    remote = delegate().calls.get()

    flat(client, remote, **interaction("interaction.opened", request={"kind": "approval"}))
    flat(client, remote, **interaction("interaction.settled"))
    flat(client, remote, **interaction("interaction.opened", "i2", request={"kind": "question", "prompt": "Which?"}))
    layover.work()

    assert (remote.sub_calls.get().state, "/far" in paths(peer)) == ("settled", False)
    assert remote.notifications.get().data["message"].endswith("cannot answer: Which?")


def test_a_decision_that_the_callee_refuses_does_not_hide_its_result(layover, client, peer, delegate):
    turn = delegate()
    flat(client, turn.calls.get(), **interaction("interaction.opened", request={"kind": "approval"}))
    peer.answer = lambda request: (200, {"type": "session.failed"}) if "/stream" in request.path else (400, {})

    engine.approve(turn.calls.get(kind="permission"))

    assert (layover.resume(turn).state, turn.calls.get(kind="remote").terminal_event.source) == ("completed", "poll")


def test_a_callee_cannot_open_approvals_without_end(client, delegate):
    remote = delegate().calls.get()
    events = [interaction("interaction.opened", str(n), request={"kind": "approval"})["events"][0] for n in range(150)]

    flat(client, remote, kind="subagent-interaction", events=events)

    assert remote.sub_calls.count() == 100


def test_a_cancel_before_the_dispatch_sends_nothing(layover, peer, delegate):
    with patch("sessions_app.features.remote.caller.DelegationJob.receive"):
        turn = delegate()

    engine.cancel(turn.session)
    again(layover)

    assert peer.requests == []


def test_the_progress_route_keeps_the_latest_few_and_wakes_nothing(layover, client, delegate):
    remote = delegate().calls.get()

    def relay(**event):
        body = {"callId": str(remote.id), "subagentName": "scout", "event": event}
        return client.post(f"{remote.callback_url}/events", body, content_type="application/json").status_code

    assert {
        relay(status=status, data=n) for n in range(10) for status in ("notification", "working", "input_required")
    } == {202}
    assert relay(type="authorization.required", data="x" * 50_000) == 202
    assert relay(status="termination", kind="session.completed") == 400

    assert (Notification.objects.count(), len(remote.notifications.last().data)) == (20, 8001)
    assert (list(layover.wake_ups), Session.objects.due().count(), remote.turn.calls.open().count()) == ([], 0, 1)
    assert remote.deliveries.get().status == "termination"
    post(client, remote, output="x")
    assert (relay(status="working"), remote.notifications.last().type) == (202, "authorization.required")
