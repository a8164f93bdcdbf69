import uuid

import pytest

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.models import Call, Session, TerminalEvent
from tests.support.rows import parked_call, user_with, viewer


def start(api, layover, shop, *steps):
    layover.use(shop.agent)
    response = api.post("/api/v1/sessions", {"agent": "shop", "prompt": layover.model.script(*steps)})
    assert (response.status_code, response.json()["turns"][0]["state"]) == (201, "queued")
    layover.work()
    return f"/api/v1/sessions/{response.json()['id']}"


def test_a_session_is_started_approved_continued_and_read_oldest_first(api, layover, shop):
    url = start(api, layover, shop, call("refund", cents=5), "Refunded.")
    approval = api.get(url).json()["turns"][0]["calls"][0]

    assert api.post(f"/api/v1/calls/{approval['id']}/approve").json()["result"]["actor"] == "admin"
    assert api.post(f"{url}/turns", {"prompt": layover.model.script("Bye.")}).status_code == 201
    layover.work()

    session = api.get(url).json()
    assert (session["agent"], session["protocol_version"]) == ("shop", 3)
    turns = [(turn["state"], turn["output"], turn["error"]) for turn in session["turns"]]
    assert turns == [("completed", "Refunded.", None), ("completed", "Bye.", None)]
    calls = [(each["kind"], each["name"], each["state"]) for each in session["turns"][0]["calls"]]
    assert calls == [("permission", "refund", "settled"), ("tool", "refund", "settled")]
    assert session["turns"][0]["usage"]["input_tokens"] > 0


def test_a_denial_carries_its_reason_and_a_second_decision_is_a_conflict(api, layover, shop):
    start(api, layover, shop, call("refund", cents=5))
    url = f"/api/v1/calls/{Call.objects.get().id}"

    assert api.post(f"{url}/deny", {"reason": "fraud"}).json()["result"]["outcome"] == "denied"
    second = api.post(f"{url}/approve")

    assert (second.status_code, second.json()["code"]) == (409, "conflict")
    assert "denied by admin" in second.json()["error"]
    layover.work()
    assert (shop.ran, "fraud" in layover.model.requests[-1].results[0]) == ([], True)


def test_a_failed_turn_is_retried_and_a_parked_one_cancelled(api, layover, shop):
    steps = [Fail(400), call("build")]
    url = start(api, layover, shop, lambda request: steps.pop(0))
    turn = api.get(url).json()["turns"][0]
    assert "HTTP 400" in turn["error"]

    assert api.post(f"/api/v1/turns/{turn['id']}/retry").json()["state"] == "queued"
    layover.work()

    assert Call.objects.get().token not in api.get(url).text
    assert api.post(f"{url}/cancel").json() == {"cancelled": [turn["id"]]}


@pytest.mark.no_runtime
def test_a_call_is_resolved_but_an_approval_is_not(api, job):
    assert api.post(f"/api/v1/calls/{job.id}/approve").status_code == 409
    assert api.post(f"/api/v1/calls/{parked_call('permission').id}/resolve", {"output": 1}).status_code == 409

    assert api.post(f"/api/v1/calls/{job.id}/resolve", {"output": [1]}).json()["result"]["output"] == [1]


@pytest.mark.no_runtime
def test_a_repeated_start_returns_the_same_session(api, layover, shop):
    layover.use(shop.agent)
    body = {"agent": "shop", "prompt": "Hi.", "idempotency_key": "order-7", "metadata": {"order": 7}}

    first, second = (api.post("/api/v1/sessions", body).json() for _ in range(2))

    assert (first["id"], second["metadata"], len(layover.wake_ups)) == (second["id"], {"order": 7}, 1)


@pytest.mark.no_runtime
def test_an_idempotency_key_is_its_senders_alone(api, api_as, layover, shop):
    ours = engine.start_session(layover.use(shop.agent), "Hi.", idempotency_key="order-7")
    body = {"agent": "shop", "prompt": "Hi.", "idempotency_key": "order-7"}

    theirs = {each.post("/api/v1/sessions", body).json()["id"] for each in (api, api_as(user_with("add_session")))}

    assert len(theirs | {str(ours.id)}) == 3


@pytest.mark.no_runtime
def test_a_mistyped_field_or_filter_is_refused_and_settles_nothing(api, job):
    resolved = api.post(f"/api/v1/calls/{job.id}/resolve", {"output": "broke", "fail": True})
    listed = api.get("/api/v1/calls?status=settled")

    assert (resolved.status_code, listed.status_code, Call.objects.get().state) == (400, 400, "pending")
    assert resolved.json()["error"] == "Unknown field 'fail'. The fields are: output, failed."


@pytest.mark.no_runtime
def test_too_many_query_fields_are_refused(api):
    assert api.get(f"/api/v1/sessions?{'a=1&' * 1001}").status_code == 400


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"agent": "nobody", "prompt": "Hi."}, "no agent named 'nobody'. The declared agents are: shop."),
        ({"agent": "shop"}, "prompt: This field is required."),
        ({"agent": "shop", "prompt": " \n"}, "not empty"),
        ({"agent": "shop", "prompt": "x" * 200_001}, "The limit is 200,000."),
        ({"agent": "shop", "prompt": "Hi.", "metadata": {"a": "x" * 16_000}}, "The limit is 16,000."),
        ({"agent": "shop", "prompt": "Hi.", "idempotencyKey": "a"}, "Unknown field 'idempotencyKey'."),
        ([], "Expected a dictionary"),
        ("{", "Invalid JSON body."),
    ],
)
@pytest.mark.no_runtime
def test_bad_input_names_its_cause_and_starts_nothing(api, layover, shop, body, complaint):
    layover.use(shop.agent)

    response = api.post("/api/v1/sessions", body)

    assert (response.status_code, Session.objects.count()) == (400, 0)
    assert complaint in response.json()["error"]


ROUTES = [
    ("post", "sessions", "add_session"),
    ("get", "sessions/{id}", "view_session"),
    ("post", "sessions/{id}/turns", "add_turn"),
    ("post", "sessions/{id}/cancel", "cancel_session"),
    ("post", "turns/{id}/retry", "retry_turn"),
    ("post", "calls/{id}/approve", "approve_call"),
    ("post", "calls/{id}/deny", "deny_call"),
    ("post", "calls/{id}/resolve", "resolve_call"),
    ("post", "calls/{id}/retry", "retry_call"),
]


@pytest.mark.parametrize(("method", "route", "permission"), ROUTES)
@pytest.mark.no_runtime
def test_every_route_needs_a_token_and_its_own_permission(layover, api_as, admin_client, method, route, permission):
    url = "/api/v1/" + route.format(id=uuid.uuid4())
    everything_else = user_with(*(other for _, _, other in ROUTES if other != permission))

    assert getattr(admin_client, method)(url).status_code == 401
    assert getattr(admin_client, method)(url, headers={"Authorization": "Bearer wr\0ng"}).status_code == 401
    assert getattr(api_as(everything_else), method)(url).json()["error"].endswith(f"sessions_app.{permission}.")
    assert getattr(api_as(user_with(permission)), method)(url).json()["code"] in ("not_found", "invalid")


@pytest.mark.no_runtime
def test_a_viewer_can_read_and_cannot_approve(layover, api_as):
    approval, api = parked_call("permission"), api_as(viewer())

    assert api.get(f"/api/v1/sessions/{approval.session_id}").status_code == 200
    assert api.post(f"/api/v1/calls/{approval.id}/approve").status_code == 403
    assert not TerminalEvent.objects.exists()


def test_health_needs_no_token(client, db):
    assert client.get("/healthz").json() == {"ok": True}


@pytest.mark.no_runtime
def test_a_replay_can_be_told_from_a_start(api, layover, shop):
    layover.use(shop.agent)
    body = {"prompt": "Hi.", "idempotency_key": "k"}

    starts = [api.post("/api/v1/sessions", {"agent": "shop", **body}) for _ in range(2)]
    turns = [api.post(f"/api/v1/sessions/{starts[0].json()['id']}/turns", body) for _ in range(2)]

    answers = [(each.status_code, each["Idempotent-Replayed"]) for each in starts + turns]
    assert answers == [(201, "false"), (201, "true")] * 2


@pytest.mark.no_runtime
def test_the_reference_pages_example_starts_a_session_each_time(api, layover, shop):
    layover.use(shop.agent)
    example = api.get("/api/v1/openapi.json").json()["components"]["schemas"]["NewSession"]["example"]

    assert len({api.post("/api/v1/sessions", example | {"agent": "shop"}).json()["id"] for _ in range(2)}) == 2
