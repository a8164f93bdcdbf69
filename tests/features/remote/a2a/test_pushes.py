"""What a callee pushes."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge import jsontext
from sdk_bridge.a2a import results, wire
from sessions_app import engine
from sessions_app.models import Call, Delegation, Delivery, Notification
from tests.support.a2a_forms import task, update
from tests.support.a2a_peer import mutations
from tests.support.rows import fresh, parked_call, remote_call

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


@pytest.fixture
def push(client):
    remote = remote_call(state="started", remote_session_id="far")

    def push(body, **options):
        text = body if isinstance(body, str) else jsontext.dumps(body)
        response = client.post(f"{remote.callback_url}/a2a", text, content_type="application/a2a+json", **options)
        return response.json().get("verdict", response.status_code)

    push.call = remote
    return push


def test_repeats_and_contradictions_of_a_whole_result(push):
    bodies = [task("COMPLETED", {"text": text}) for text in "aab"]

    verdicts = [
        *(push({"task": each}) for each in bodies),
        *map(push, [update("COMPLETED"), update("FAILED"), update("WORKING")]),
    ]

    assert verdicts == ["accepted", "duplicate", "conflict", "duplicate", "conflict", "late"]
    assert (fresh(push.call).result.output, Delivery.objects.count()) == ("a", 6)


def test_a_success_without_its_result_is_held_for_a_poll(push):
    verdicts = [*map(push, [update("COMPLETED"), update("COMPLETED"), update("FAILED"), update("WORKING")])]

    assert verdicts == ["held", "duplicate", "conflict", "late"]
    assert (fresh(push.call).state, Delegation.objects.due().count()) == ("pending", 1)


def test_updates_out_of_order_do_not_turn_progress_back(push):
    later, earlier = update("WORKING", "Nearly.", 2), update("INPUT_REQUIRED", "Which?", 1)

    assert [*map(push, [later, earlier, later])] == ["noted", "late", "duplicate"]
    assert ([each.data["message"] for each in Notification.objects.all()], Call.objects.count()) == (["Nearly."], 1)


@pytest.mark.parametrize("state", ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED", "OF_A_LATER_VERSION"])
def test_a_state_that_is_not_terminal_settles_nothing(push, state):
    assert (push({"task": task(state, {"text": "a"})}), fresh(push.call).state) == ("noted", "pending")
    assert Delegation.objects.due().exists() == state.endswith("REQUIRED")


def test_one_after_a_cancel_is_late(push):
    engine.cancel(push.call.session)

    assert push(update("CANCELED")) == "late"


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        ({"task": task("COMPLETED", {"text": "a"}, id="other")}, {}, "about the task &#x27;other&#x27;"),
        (update("FAILED"), {"X-A2A-Notification-Token": "guess"}, "is not the token"),
        ({"task": task("COMPLETED", {"raw": "!!"})}, {}, "not base64"),
        ({"kind": "poem"}, {}, "unknown kind"),
        ({}, {}, "no task, message"),
        ("{", {}, "Invalid JSON"),
    ],
)
def test_a_wrong_one_is_rejected_and_shown(push, admin_client, body, headers, words):
    assert (push(body, headers=headers), fresh(push.call).state) == (400, "pending")
    assert words in admin_client.get("/admin/sessions_app/rejectedevent/").text


def test_only_a_remote_calls_token_takes_one(client):
    urls = parked_call().callback_url, f"/eve/v1/callback/lcb_{'a' * 43}"

    posted = [client.post(f"{url}/a2a/", update("FAILED"), content_type="application/json") for url in urls]

    assert ([each.status_code for each in posted], Call.objects.get().state) == ([400, 404], "pending")


@pytest.mark.parametrize("timestamp", ["2026-01-01T10:00:00.123456", "2026-01-01T10:00:00+02:00", "yesterday"])
def test_data_is_kept_exactly_and_any_time_is_taken(push, timestamp):
    data = jsontext.loads(
        f'{{"id": {2**70}, "one": 1, "price": 0.10000000000000000001, "odd": "\\ud800", "metadata": null, '
        f'"deep": {"[" * 150}{"]" * 150}}}'
    )
    artifacts = [{"artifactId": "a", "parts": [{"kind": "data", "data": data}]}]

    push(
        {
            "kind": "task",
            "id": "far",
            "contextId": "c",
            "status": {"state": "completed", "timestamp": timestamp},
            "artifacts": artifacts,
        }
    )

    assert jsontext.dumps(fresh(push.call).result.output) == jsontext.dumps(data)


def test_a_file_of_the_largest_size_is_taken(push):
    assert push({"task": task("COMPLETED", {"raw": base64.b64encode(bytes(10 * 2**20)).decode()})}) == "held"


def test_the_sessions_page_has_one_line_for_all_chunks(push, admin_client):
    chunk = {"taskId": "far", "contextId": "c", "artifact": {"artifactId": "a", "parts": [{"text": "ha"}]}}
    assert {push({"artifactUpdate": chunk}) for _ in range(5)} == {"noted"}
    push("{")
    page = admin_client.get(f"/admin/sessions_app/session/{push.call.session_id}/change/").text

    assert (page.count("status “artifact”"), "And 4 before it." in page, "Invalid JSON" in page) == (1, True, True)


@given(st.data())
def test_any_push_is_read_or_called_malformed(data):
    old = {"kind": "task", "id": "far", "contextId": "c", "status": {"state": "completed"}}
    old["artifacts"] = [
        {"artifactId": "a", "parts": [{"kind": "file", "file": {"bytes": "YQ=="}}, {"kind": "data", "data": {}}]}
    ]
    new = {"task": task("COMPLETED", {"data": [1]}, {"url": "u"}, words="Done.")}
    body = data.draw(st.sampled_from([old, new, update("INPUT_REQUIRED", "Which?")]).flatmap(mutations))

    try:
        found = results.update_of(body)
    except wire.Malformed as error:
        assert str(error)
    else:
        assert found.progress or found.piece
