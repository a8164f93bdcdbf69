"""Layover as the caller, against the official SDK's servers."""

import base64
from datetime import timedelta

import pytest

from sdk_bridge.a2a.client import A2AClient
from sdk_bridge.remote import RemoteError
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.features.remote.caller import POLL_SECONDS
from sessions_app.models import Call, Delegation, Delivery, Notification, Peer, ResultPiece
from tests.support.a2a_peer import COMPLETES, ECHOES, NEW, OLD, VERSIONS, WORKS, A2APeer, asks, script
from tests.support.deployment import TOKEN
from tests.support.files import png
from tests.support.shop import agent_with, expire, skip_back_off
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

SENDS, CANCELS = ("SendMessage", "message/send"), ("CancelTask", "tasks/cancel")
INVOICE = "Invoice 12", "50 EUR is due."
both_ways = pytest.mark.parametrize("way", ["push", "poll"])


@pytest.fixture(scope="module", params=VERSIONS)
def server(request):
    with A2APeer(request.param) as server:
        yield server


@pytest.fixture
def way():
    return "push"


@pytest.fixture
def billing(layover, web, server, way, monkeypatch):
    """Has the model call the peer with these steps. With pushes, no poll comes by itself."""
    monkeypatch.setitem(POLL_SECONDS, True, (100, 300))
    monkeypatch.setitem(POLL_SECONDS, False, (0.05, 0.1))
    server.forget()

    def billing(*steps, **options):
        fields = {"url": f"{server.url}/{way}", "protocol": "a2a", "token": TOKEN} | options
        agent = agent_with(RemoteAgent("billing", description="-", **fields))
        return layover.run(agent, call("billing", message=script(*steps)))

    return billing


@pytest.fixture
def until(layover):
    return lambda look: eventually(lambda: layover.sweep() or layover.work() or look(), 20)


def open_question():
    return Call.objects.open().filter(kind="question").first()


def read_by(layover):
    return layover.model.requests[-1].results


@both_ways
def test_a_result_in_chunks_resumes_the_turn_once(layover, billing, ended, until, server, way, admin_client):
    hold, go = server.gate()
    turn = billing(["status", "start_work", "Adding up."], hold, ["artifact", "sum", "ha", "ha", " é"], COMPLETES)
    assert (turn.state, until(Notification.objects.first).data) == ("parked", {"message": "Adding up."})

    go()

    assert (ended(turn).state, read_by(layover), len(layover.model.requests)) == ("completed", ["haha é"], 2)
    assert turn.calls.get().terminal_event.source == {"push": "callback", "poll": "poll"}[way]
    assert Delivery.objects.filter(verdict="accepted").count() == (way == "push")
    assert {each["version"] for each in server.notes("requests")} == {server.version}
    assert (Delegation.objects.get().state, ResultPiece.objects.count(), server.sent(*CANCELS)) == ("ended", 0, [])
    page = admin_client.get("/admin/sessions_app/peer/").text
    assert f"A2A {server.version}" in page
    assert f"It offers {'push notifications, ' * (way == 'push')}streaming, the skill Billing." in page


@both_ways
def test_each_question_is_asked_once_and_its_answer_goes_to_the_task(
    layover, billing, ended, until, server, monkeypatch
):
    """The agent takes its answer in silence, and its task still says that it needs input."""
    monkeypatch.setattr("sdk_bridge.a2a.client.ANSWER_SECONDS", 0.5)
    hold, go = server.gate()
    turn = billing(asks("Which account?"), hold, ECHOES, asks("Sure?"), COMPLETES)
    first = until(open_question)
    assert first.question == "Which account?"

    engine.answer(first, "Number 7")
    for _ in range(3):
        layover.work()
        skip_back_off(layover)
    assert not open_question()
    go()
    engine.answer(second := until(open_question), "Yes")

    assert (second.question, ended(turn).state, read_by(layover)) == ("Sure?", "completed", ["<Number 7>"])
    assert (len(server.sent(*SENDS)), len(server.notes("starts")), turn.calls.count()) == (3, 1, 3)


def test_a_question_that_nobody_answers_fails_the_call_and_cancels_the_task(layover, billing, ended, until, server):
    turn = billing(asks("Which account?"))

    expire(until(open_question))

    ended(turn)
    assert read_by(layover) == ["The call failed: Nobody answered the remote agent's question: Which account?"]
    assert (len(server.sent(*SENDS)), len(server.sent(*CANCELS))) == (1, 1)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (["status", "failed", "No ledger."], "The remote agent's task failed. It said: No ledger."),
        (["status", "reject", "Not mine."], "The remote agent rejected the task. It said: Not mine."),
        (["status", "requires_auth", "Sign in."], "needs an authorization that it does not have"),
        (["status", "complete", "Only words."], "Only words."),
        (["say", "At once."], "At once."),
    ],
)
def test_every_ending_reaches_the_model_in_words(layover, billing, ended, server, step, words):
    turn = ended(billing(step))

    assert words in read_by(layover)[0]
    assert turn.calls.get().terminal_event.ok == (step[1] in ("complete", "At once."))
    assert len(server.sent(*CANCELS)) == (step[1] == "requires_auth")
    assert not Delivery.objects.filter(verdict__in=["conflict", "rejected"])


@both_ways
@pytest.mark.parametrize("start", [["say"], ["status", "complete"], ["status", "failed"]])
def test_the_parts_of_a_message_are_lines(layover, billing, ended, start):
    ended(billing([*start, *INVOICE]))

    assert read_by(layover)[0].endswith("Invoice 12\n50 EUR is due.")


def test_the_parts_of_a_question_are_lines(billing, until):
    billing(["status", "requires_input", *INVOICE])

    assert until(open_question).question == "Invoice 12\n50 EUR is due."


@pytest.mark.parametrize("way", ["plain"])
def test_the_parts_of_an_artifact_are_lines_if_its_agent_does_not_stream(layover, billing, ended):
    ended(billing(["parts", "bill", *INVOICE], COMPLETES))

    assert read_by(layover) == ["Invoice 12\n50 EUR is due."]


@pytest.mark.parametrize("server", [NEW], indirect=True)
def test_pushes_tell_an_artifacts_parts_from_its_chunks(billing, ended, server):
    hold, go = server.gate()
    turn = billing(WORKS, hold, ["parts", "bill", *INVOICE], ["artifact", "sum", "12", "50"], COMPLETES)

    go()

    assert [each["content"] for each in ended(turn).calls.get().result.output] == ["\n".join(INVOICE), "1250"]


def test_data_and_files_arrive_whole(layover, billing, ended, server, monkeypatch):
    picture = png(1)
    halves = [{"raw": base64.b64encode(half).decode(), "filename": "a.png"} for half in (picture[:20], picture[20:])]
    linked = {"url": f"{server.url}/file/{base64.urlsafe_b64encode(b'a,b').decode()}", "filename": "b.csv"}
    barred = {"url": "http://10.0.0.1/secret", "filename": "c.txt"}
    steps = ["artifact", "total", {"data": {"cents": 7}}], ["artifact", "files", *halves, linked, barred], COMPLETES

    remote = ended(billing(*steps)).calls.get()

    total, (first, second, third) = (each["content"] for each in remote.terminal_event.output)
    assert (total, first["name"], second["name"], third["url"]) == ({"cents": 7}, "a.png", "b.csv", barred["url"])
    assert [each.data for each in remote.attachments.all()] == [picture, b"a,b"]
    assert "private or reserved address" in third["left_out"]
    assert ("a,b" in read_by(layover)[0], '{"cents": 7}' in read_by(layover)[0]) == (True, True)
    assert ["authorization" in headers for headers in server.notes("downloads")] == [False]


@pytest.mark.parametrize("stop", [lambda turn: engine.cancel(turn.session), lambda turn: expire(turn.calls.get())])
def test_a_cancel_or_a_deadline_cancels_the_task(layover, billing, until, server, stop):
    turn = billing(WORKS, server.gate()[0], deadline=timedelta(hours=1))

    stop(turn)

    until(lambda: Delegation.objects.get().state == "ended")
    status = A2AClient(f"{server.url}/push", token=TOKEN).poll(Delegation.objects.get().remote_session_id)
    assert status.outcome.cancelled


def test_a_lost_push_loses_nothing(layover, web, billing, ended, server):
    web.turns_away = lambda body: True
    hold, go = server.gate()
    turn = billing(WORKS, hold, ["artifact", "sum", "7"], COMPLETES)

    go()

    assert (ended(turn, polling=True).calls.get().terminal_event.source, read_by(layover)) == ("poll", ["7"])
    assert web.turned_away


@both_ways
def test_when_the_answer_to_the_send_is_lost(layover, billing, ended, until, server, way, monkeypatch):
    """This server does not tell a repeated id. Its push names the task, and so does the list that 1.0 has."""
    create, (hold, go) = A2AClient.create, server.gate()

    def lose_answer(*arguments, **fields):
        monkeypatch.setattr(A2AClient, "create", create)
        create(*arguments, **fields)
        raise RemoteError("The connection broke.", transient=True)

    monkeypatch.setattr(A2AClient, "create", lose_answer)
    turn = billing(WORKS, hold, ["artifact", "sum", "7"], COMPLETES)
    if way == "push":
        eventually(Delivery.objects.exists)
    skip_back_off(layover)
    if (server.version, way) == (OLD, "poll"):
        layover.pass_time(timedelta(hours=1))
        expected = "may have started"
    else:
        until(lambda: Delegation.objects.get().state == "started")
        expected = "7"
    go()

    assert (ended(turn).state, len(server.notes("starts")), len(server.sent(*SENDS))) == ("completed", 1, 1)
    assert expected in read_by(layover)[0]


def test_a_wrong_token_is_a_refusal_that_the_model_and_the_console_see(layover, billing):
    billing(COMPLETES, token="wrong")

    assert "was not started. It answered HTTP 401" in read_by(layover)[0]
    assert Peer.objects.get().refusal == "It answered HTTP 401"


def test_a_declaration_that_forgets_its_protocol_is_told_so(layover, billing):
    billing(COMPLETES, protocol="eve")

    assert read_by(layover)[0].endswith("HTTP 404 on eve's route. Check its `url`, and its `protocol`.")


@both_ways
def test_a_peer_that_restarts_and_forgets(layover, billing, ended, server, way):
    """What it has pushed is not lost. Of 0.3, that is the whole task."""
    hold, go = server.gate()
    turn = billing(WORKS, hold, ["artifact", "sum", "ha", "ha"], COMPLETES)
    if way == "push":
        go()
        eventually(Delivery.objects.filter(status="completed").exists)

    server.stop()
    server.start()

    output = ended(turn, polling=True).calls.get().terminal_event.output
    if way == "poll":
        assert output == "The remote agent no longer has the task."
    elif server.version == NEW:
        assert (output["result"], "parts may be missing" in output["warning"]) == ("haha", True)
    else:
        assert output == "haha"
