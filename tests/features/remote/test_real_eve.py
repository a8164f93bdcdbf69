"""Both directions, against eve as it comes from npm."""

import pytest
from rest_framework.authtoken.models import Token

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Agent, RemoteAgent
from sessions_app.features.remote.caller import POLL_SECONDS
from sessions_app.models import Call, Delegation, Delivery, OutboundCallback, Peer
from tests.support.deployment import TOKEN
from tests.support.eve import AUTH, NEW, VERSIONS, Eve
from tests.support.rows import user_with
from tests.support.shop import agent_with, skip_back_off
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

SCHEMA = {"type": "object", "properties": {"answer": {"type": "number"}}, "required": ["answer"]}
each_version = pytest.mark.parametrize("eve", VERSIONS, indirect=True)
newest = pytest.mark.parametrize("eve", [NEW], indirect=True)


@pytest.fixture(scope="module")
def eve(request):
    with Eve(request.param) as server:
        yield server


@pytest.fixture
def port(eve):
    return eve.layover_port


@pytest.fixture(autouse=True)
def no_poll_beats_a_slow_callback(monkeypatch):
    monkeypatch.setitem(POLL_SECONDS, True, (100, 300))


def dispatched(layover, turn):
    """A development server may turn a request away while it rebuilds."""
    eventually(lambda: layover.sweep() or layover.work() or remote_session())
    return turn


def caller(eve, **options):
    return agent_with(RemoteAgent("scout", description="Finds out.", url=eve.url, **{"basic_auth": AUTH, **options}))


def remote_session():
    return Delegation.objects.get().remote_session_id


@each_version
def test_an_answer_resumes_the_turn_and_the_protocol_is_kept(layover, web, ended, eve):
    turn = ended(layover.run(caller(eve), call("scout", message="héllo")))

    event, delivery = turn.calls.get().terminal_event, Delivery.objects.get()
    assert (turn.state, layover.model.requests[-1].results) == ("completed", ["echo: héllo"])
    assert (event.source, event.usage["inputTokens"] > 0) == ("callback", True)
    assert (delivery.dialect, Peer.objects.get().protocol) == (("turn", 3) if eve.version == NEW else ("session", 1))
    eventually(lambda: ("session.ended" if eve.version == NEW else "session.completed") in eve.stream(remote_session()))


@each_version
@pytest.mark.parametrize("callbacks", [True, False])
def test_three_parallel_failures_are_read_and_the_turn_completes(layover, web, ended, eve, callbacks, admin_client):
    turn = layover.run(caller(eve, callbacks=callbacks), [call("scout", message="FAIL")] * 3, "Sorry.")

    assert ended(turn, polling=not callbacks).output == "Sorry."
    assert ["the model broke" in result for result in layover.model.requests[-1].results] == [True] * 3
    assert "node_modules" not in layover.model.requests[-1].text
    assert "3 failed" in admin_client.get("/admin/sessions_app/session/").text


@each_version
@pytest.mark.parametrize(
    ("given", "configured", "output"),
    [(SCHEMA, None, {"answer": 42}), ({}, None, "echo: hi"), ({}, SCHEMA, {"answer": 42})],
    ids=["forwarded", "empty", "empty, with one configured"],
)
def test_a_schema_is_forwarded_unless_it_is_empty(layover, web, ended, eve, given, configured, output):
    turn = layover.run(caller(eve, output_schema=configured), call("scout", message="hi", outputSchema=given))

    assert ended(turn).calls.get().terminal_event.output == output


@each_version
def test_a_cancel_stops_the_callee_and_the_session_goes_on(layover, web, eve, tmp_path):
    turn = dispatched(layover, layover.run(caller(eve), call("scout", message=f"WAIT {tmp_path}/gate")))
    eventually(lambda: "turn.started" in eve.stream(remote_session()))

    engine.cancel(turn.session)

    assert layover.run(turn.session, "Next.").output == "Next."
    (tmp_path / "gate").touch()
    eventually(lambda: "cancelled" in eve.stream(remote_session()))
    assert set(Delivery.objects.values_list("verdict", flat=True)) <= {"late"}


@newest
@pytest.mark.parametrize(("decide", "ran"), [(engine.approve, True), (engine.deny, False)])
@pytest.mark.parametrize("callbacks", [True, False])
def test_a_callees_approval_is_decided_here(layover, web, ended, eve, decide, ran, callbacks):
    turn = dispatched(layover, layover.run(caller(eve, callbacks=callbacks), call("scout", message="APPROVE")))

    def asked():
        if not callbacks:
            skip_back_off(layover)
            layover.work()
        return Call.objects.filter(kind="permission").first()

    approval = eventually(asked)
    assert (approval.name, approval.arguments["input"], approval.parent.state) == (
        "scout: guarded",
        {"cents": 5},
        "pending",
    )
    decide(approval)

    assert ended(turn, polling=not callbacks).state == "completed"
    assert ("guarded ran" in layover.model.requests[-1].results[0]) == ran
    assert turn.calls.count() == 2


@each_version
def test_the_true_result_is_fetched_when_the_callee_has_given_up(layover, web, ended, eve, admin_client):
    web.turns_away, tries = lambda body: True, 2 if eve.version == NEW else 8
    turn = dispatched(layover, layover.run(caller(eve), call("scout", message="hi")))
    call_id = str(turn.calls.get().id)
    eventually(lambda: sum(call_id in body for body in web.turned_away) >= tries, what="the result and the failure")

    event = ended(turn, polling=True).calls.get().terminal_event

    assert (event.source, event.usage["outputTokens"] > 0, layover.model.requests[-1].results) == (
        "poll",
        True,
        ["echo: hi"],
    )
    assert "do not arrive" in admin_client.get("/admin/sessions_app/").text


@each_version
def test_a_false_failure_is_held_and_the_stream_overrules_it(layover, web, ended, eve):
    web.turns_away = lambda body: "echo: hi" in body  # every try at the result, and none at the failure

    turn = ended(layover.run(caller(eve), call("scout", message="hi")))

    assert layover.model.requests[-1].results == ["echo: hi"]
    assert (Delivery.objects.first().verdict, turn.calls.get().terminal_event.source) == ("held", "poll")


@newest
def test_wrong_credentials_fail_the_call_at_once(layover, web, eve):
    turn = layover.run(caller(eve, basic_auth=("tester", "wrong")), call("scout", message="hi"))

    assert (turn.state, "HTTP 401" in Peer.objects.get().refusal) == ("completed", True)
    assert "Remote agent scout was not started. It answered HTTP 401" in layover.model.requests[-1].results[0]


@each_version
def test_eve_delegates_to_layover_and_ends_with_its_answer(layover, web, eve):
    Token.objects.create(user=user_with("delegate_session"), key=TOKEN)
    layover.use(Agent("helper", model="-", serve_remote=True))

    parent = eve.start_session(f"DELEGATE {layover.model.script('Forty-two, says Layover.')}")

    def answered():
        layover.work()
        return [line for line in eve.stream(parent).split("\n") if "saw " in line and "says Layover" in line]

    eventually(answered)
    tries = [(each.dialect, each.answer[:8]) for each in OutboundCallback.objects.get(state="delivered").tries.all()]
    assert tries == (
        [("turn", "HTTP 202")] if eve.version == NEW else [("envelope", "HTTP 400"), ("session", "HTTP 202")]
    )


def test_a_production_eve_that_refuses_our_address_is_polled(layover, ended, configure):
    configure(PUBLIC_URL="http://127.0.0.1:1")
    with Eve(NEW, production=True) as eve:
        turn = ended(layover.run(caller(eve), call("scout", message="hi")), polling=True)

    assert (turn.calls.get().terminal_event.source, layover.model.requests[-1].results) == ("poll", ["echo: hi"])
    assert list(Peer.objects.values_list("protocol", "calls_back")) == [(3, False)]
