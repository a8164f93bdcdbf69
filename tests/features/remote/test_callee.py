"""Layover as the callee."""

import json
import socket
from dataclasses import replace

import pytest
from rest_framework.authtoken.models import Token

from sdk_bridge.eve.stream import read_stream
from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Refuse, RemoteAgent
from sessions_app.features.remote import outbox
from sessions_app.models import Call, Delivery, OutboundCallback, Session, Turn
from sessions_app.origins.copilot import output_schema
from tests.support.rows import user_with
from tests.support.shop import agent_with, past, skip_back_off
from tests.support.waiting import eventually

ROUTE = "/agents/shop/eve/v1/session"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture
def caller(layover, shop, api_as, configure):
    configure(PUBLIC_URL="http://127.0.0.1:1")
    layover.use(replace(shop.agent, serve_remote=True))
    return api_as(user_with("delegate_session"))


@pytest.fixture
def create(layover, caller, peer):
    def create(*steps, route=ROUTE, **fields):
        url = f"{peer.url}/eve/v1/callback/their%3Asecret?v=3"
        callback = {"callId": "c1", "subagentName": "worker", "token": "their:secret", "url": url, "taskId": "extra"}
        response = caller.post(route, {"message": layover.model.script(*steps), "callback": callback, **fields})
        layover.work()
        return response

    return create


def test_an_unversioned_caller_gets_the_envelope(create, peer):
    receipt = create("Hello.").json()

    (sent,) = peer.requests
    usage = sent.body["event"].pop("usage")
    event = {"status": "termination", "kind": "session.completed", "output": "Hello."}
    assert sent.body == {"callId": "c1", "subagentName": "worker", "sessionId": receipt["sessionId"], "event": event}
    assert (sent.path, usage["inputTokens"] > 0) == ("/eve/v1/callback/their%3Asecret?v=3", True)


@pytest.mark.parametrize(("mode", "kind"), [("task", "session.failed"), ("conversation", "turn.failed")])
def test_a_caller_that_does_not_know_the_envelope_gets_its_own_dialect(create, peer, mode, kind):
    peer.answer = lambda request: (
        (400, {"error": "Unsupported callback kind."}) if "event" in request.body else (202, {})
    )

    create(Fail(400, "no"), mode=mode)

    assert [request.body.get("kind") for request in peer.requests] == [None, kind]
    assert (peer.requests[1].body["error"]["code"], OutboundCallback.objects.get().state) == (
        "SESSION_FAILED",
        "delivered",
    )


def refuse(agent, session):
    raise Refuse("Your plan has run out.")


@pytest.mark.parametrize(("configure_agent", "words"), [(None, "The turn failed."), (refuse, "Your plan has run out.")])
def test_a_caller_gets_the_words_of_a_failure_that_an_owner_gets(
    layover, shop, create, caller, peer, configure_agent, words
):
    layover.use(replace(shop.agent, serve_remote=True, configure=configure_agent))

    receipt = create(Fail(400, "Cannot take: Secret orders.")).json()

    stream = caller.get(f"{ROUTE}/{receipt['sessionId']}/stream").text
    assert peer.requests[-1].body["event"]["error"] == {"code": "SESSION_FAILED", "message": words}
    assert (words in stream, "Secret orders" in stream) == (True, False)


def test_a_cancel_that_names_a_turn_ends_only_that_one(layover, create, caller):
    session = f"{ROUTE}/{create(call('refund', cents=1)).json()['sessionId']}"
    second = caller.post(session, {"message": "And another."}).json()["deliveryId"]

    bodies = [{"turnId": 7}, "turnId=1", {"turnId": "none of its turns"}, {"turnId": second}]

    assert [caller.post(f"{session}/cancel", body).status_code for body in bodies] == [400, 400, 202, 202]
    assert [turn.state for turn in Turn.objects.all()] == ["parked", "cancelled"]


@pytest.mark.parametrize("theirs", [4, 0, "3"])
@pytest.mark.no_runtime
def test_an_unknown_protocol_is_a_409_that_names_ours(create, theirs):
    response = create(protocolVersion=theirs)

    assert (response.status_code, response.json()["protocolVersion"], Session.objects.count()) == (409, 3, 0)
    assert response.json()["code"] == "REMOTE_AGENT_PROTOCOL_MISMATCH"


def test_repeats_start_nothing_and_a_session_is_its_callers_alone(create, peer, api_as):
    first, repeat = (create("One.", operationId="op", protocolVersion=3).json() for _ in range(2))
    route = f"{ROUTE}/{first['sessionId']}"
    follow_ups = [create("Two.", route=route, idempotencyKey="again").json() for _ in range(2)]

    assert (first, follow_ups[0]) == (repeat, follow_ups[1])
    assert [request.body["outcome"]["result"]["output"] for request in peer.requests] == ["One.", "Two."]
    other = api_as(user_with("delegate_session"))
    assert [other.post(f"{route}/cancel").status_code, other.get(f"{route}/stream").status_code] == [404, 404]
    assert other.post(ROUTE, {"message": "Hi.", "operationId": "op"}).json()["sessionId"] != first["sessionId"]


@pytest.mark.parametrize(("verb", "afterwards"), [("cancel", 202), ("end", 409), ("reset", 409)])
def test_a_cancel_is_reported_and_an_ended_session_takes_no_more(layover, create, caller, peer, verb, afterwards):
    route = f"{ROUTE}/{create(call('build'), protocolVersion=3).json()['sessionId']}"

    assert caller.post(f"{route}/{verb}").status_code == 202
    layover.work()

    assert peer.requests[0].body["outcome"]["result"] == {"kind": "cancelled"}
    assert caller.post(route, {"message": "More."}).status_code == afterwards


@pytest.mark.no_runtime
def test_only_served_agents_and_permitted_callers_get_in(layover, caller, client, api_as):
    assert [each.post(ROUTE, {}).status_code for each in (client, api_as(user_with()), caller)] == [401, 403, 400]

    assert api_as(user_with("add_session")).post(ROUTE, {}).status_code == 400

    layover.use(agent_with())
    assert caller.post(ROUTE, {"message": "Hi."}).status_code == 404
    assert caller.post("/api/v1/sessions", {"agent": "shop", "prompt": "Hi."}).status_code == 403


@pytest.mark.parametrize(
    ("schema", "answers", "output"),
    [
        (SCHEMA, ['{"n": 1}'], {"n": 1}),
        (SCHEMA, ["One.", '{"n": "1"}', '```json\n{"n": 1}\n```'], {"n": 1}),
        ({}, ["Prose."], "Prose."),
    ],
)
def test_an_answer_is_held_to_the_schema(layover, create, peer, schema, answers, output):
    create(*answers, outputSchema=schema)

    assert (peer.requests[0].body["event"]["output"], len(layover.model.requests)) == (output, len(answers))
    assert ("JSON Schema" in layover.model.requests[0].text) == bool(schema)


@pytest.mark.parametrize("schema", [SCHEMA, {"$ref": "#"}, "remote"])
def test_a_schema_that_is_never_met_fails_after_three_tries_and_fetches_nothing(layover, create, peer, schema):
    create(
        "[]", call("look", value="a"), *["[]"] * 9, outputSchema={"$ref": peer.url} if schema == "remote" else schema
    )

    (sent,) = peer.requests
    assert (sent.body["event"]["error"]["code"], len(layover.model.requests)) == ("OUTPUT_SCHEMA_NOT_FULFILLED", 4)
    with pytest.raises(engine.Conflict, match="cannot change"):
        engine.retry_turn(Turn.objects.get())


def test_a_pattern_that_would_run_for_years_is_stopped(layover, create, peer, monkeypatch):
    monkeypatch.setattr(output_schema, "CPU_SECONDS", 2)

    create(f'"{"a" * 80}!"', '"Short"', outputSchema={"pattern": r"^(\w+\s?)*$"})

    assert "takes over 2 s" in layover.model.requests[-1].text
    assert peer.requests[0].body["event"]["output"] == "Short"


@pytest.mark.parametrize(
    "fields",
    [
        {"message": ""},
        *({"outputSchema": bad} for bad in ({"type": 5}, {"$schema": []}, {"pattern": "a{99999999999}"})),
    ],
)
@pytest.mark.no_runtime
def test_a_bad_request_starts_nothing(create, fields):
    assert (create(**fields).status_code, Session.objects.count()) == (400, 0)


def test_a_result_is_sent_unchanged_until_it_is_given_up_and_can_be_sent_again(layover, create, peer, caplog):
    caplog.set_level("INFO")
    peer.answer = lambda request: (503, {"error": f"cannot {request.path}"})
    create("Hello.")
    skip_back_off(layover)
    layover.work()
    OutboundCallback.objects.update(give_up_at=past())
    skip_back_off(layover)
    layover.work()
    assert (OutboundCallback.objects.get().state, len(peer.requests)) == ("given_up", 3)

    peer.answer = lambda request: (202, {})
    outbox.resend(OutboundCallback.objects.get())
    layover.work()

    callback = OutboundCallback.objects.get()
    assert (callback.state, len({json.dumps(request.body) for request in peer.requests})) == ("delivered", 1)
    assert "secret" not in f"{list(callback.tries.values())} {caplog.text}"


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (307, 1), (404, 5)])
def test_a_refusal_ends_the_tries(layover, create, peer, status, tries):
    peer.answer = lambda request: (status, {})
    create("Hello.")

    for _ in range(6):
        skip_back_off(layover)
        layover.work()

    assert (OutboundCallback.objects.get().state, len(peer.requests)) == ("refused", tries)


@pytest.mark.parametrize(("allowed", "state"), [("", "refused"), ("caller.test", "delivered")])
def test_a_name_is_judged_by_where_it_leads_at_the_moment_of_connecting(
    create, peer, configure, monkeypatch, allowed, state
):
    configure(PUBLIC_URL="https://layover.example", CALLBACK_HOSTS=allowed)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: resolve(host.replace("caller.test", "127.0.0.1"), *a, **k)
    )
    host = f"caller.test:{peer.server_port}"

    create(
        "Hi.", callback={"callId": "c", "subagentName": "s", "token": "t", "url": f"http://{host}/eve/v1/callback/t"}
    )

    assert OutboundCallback.objects.get().state == state
    assert [request.headers["Host"] for request in peer.requests] == ([host] if allowed else [])


def test_a_caller_that_polls_reads_the_result_from_the_stream(layover, create, caller):
    route = f"{ROUTE}/{create(call('refund', cents=1), 'Paid.', callback=None).json()['sessionId']}/stream"

    def lines(query=""):
        return [json.loads(line) for line in caller.get(route + query).text.splitlines()]

    before = lines()
    engine.approve(Call.objects.get())
    layover.work()

    assert (read_stream(before).outcome, read_stream(lines()).outcome.output) == (None, "Paid.")
    assert before + lines("?startIndex=-1") == lines()


def test_two_layovers_use_the_envelope_and_report_progress(layover, web, ended, shop):
    layover.use(replace(shop.agent, name="far", serve_remote=True))
    token = Token.objects.create(user=user_with("delegate_session")).key
    far = RemoteAgent("far", description="-", url=f"{web.url}/agents/far", token=token)
    turn = layover.run(agent_with(far), call("far", message=layover.model.script(call("refund", cents=1), "Paid.")))
    remote = turn.calls.get()
    assert eventually(remote.notifications.last).data == {"message": "It waits for approval of refund."}

    engine.approve(Call.objects.get(kind="permission"))

    assert (ended(turn).state, layover.model.requests[-1].results) == ("completed", ["Paid."])
    assert list(Delivery.objects.values_list("verdict", "dialect")) == [("accepted", "envelope")]
    assert Session.objects.get(agent="far").caller.ended_at
