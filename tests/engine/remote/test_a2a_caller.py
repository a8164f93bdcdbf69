"""Layover as the caller, with cards, answers and pushes that the official server cannot be made to give."""

import base64
import json
import threading
from datetime import timedelta
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge import jsontext
from sdk_bridge.a2a import results, wire
from sdk_bridge.a2a.client import A2AClient
from sdk_bridge.http import UNREACHABLE
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.checks import check_configuration
from sessions_app.models import Call, Delegation, Delivery, Notification, Peer
from tests.support.a2a_peer import mutations
from tests.support.peers import fake_peer
from tests.support.rows import fresh, parked_call, remote_call
from tests.support.shop import agent_with, past
from tests.support.waiting import eventually

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def status(state, words="", second=0, **message):
    said = {"message": {"messageId": words, "role": "ROLE_AGENT", "parts": [{"text": words}], **message}}
    return {"state": f"TASK_STATE_{state}", "timestamp": f"2026-01-01T00:00:0{second}Z", **(said if words else {})}


def task(state, *parts, words="", **fields):
    artifacts = {"artifacts": [{"artifactId": "a", "parts": list(parts)}]} if parts else {}
    return {"id": "far", "contextId": "c", "status": status(state, words), **artifacts, **fields}


def update(*arguments, **fields):
    return {"statusUpdate": {"taskId": "far", "contextId": "c", "status": status(*arguments, **fields)}}


def interface(url, version="1.0", binding="JSONRPC", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **more}


@pytest.fixture
def far(peer):
    """`card` is its card, and `results` has for each method a result, or a function that gives the whole answer."""

    def answer(request):
        if request.body is None:
            return (200, peer.card) if request.path == "/.well-known/agent-card.json" else (404, {})
        found = peer.results[request.body["method"]]
        return 200, {
            "jsonrpc": "2.0",
            "id": 1,
            **(found(request.body["params"]) if callable(found) else {"result": found}),
        }

    peer.card = {
        "name": "far",
        "supportedInterfaces": [interface(f"{peer.url}/rpc")],
        "capabilities": {"pushNotifications": True},
    }
    peer.results = {
        "SendMessage": {"task": task("WORKING")},
        "GetTask": task("WORKING"),
        "CancelTask": task("CANCELED"),
    }
    peer.answer, peer.calls = answer, lambda: [each.body for each in peer.requests if each.body]
    return peer


@pytest.fixture
def step(layover, far):
    """Takes the next step of one remote call, and returns the call."""
    layover.use(agent_with(RemoteAgent("scout", description="-", url=far.url, protocol="a2a", token="the-token")))
    remote = remote_call()

    def step():
        Delegation.objects.update(due_at=past())
        layover.worker.step_delegation(remote.id)
        return fresh(remote)

    return step


@pytest.fixture
def push(client):
    remote = remote_call(state="started", remote_session_id="far")

    def push(body, **options):
        text = body if isinstance(body, str) else jsontext.dumps(body)
        response = client.post(f"{remote.callback_url}/a2a", text, content_type="application/a2a+json", **options)
        return response.json().get("verdict", response.status_code)

    push.call = remote
    return push


class TestTheCard:
    def test_the_first_interface_in_common_is_used_with_its_tenant_and_version(self, far, step):
        far.card["supportedInterfaces"] = [
            interface(f"{far.url}/grpc", binding="GRPC"),
            interface(f"{far.url}/next", "2.0"),
            interface(f"{far.url}/ours", "1.0.3", tenant="acme"),
            interface(f"{far.url}/old", "0.3"),
        ]

        step(), step()

        posts = [each for each in far.requests if each.body]
        assert [(each.path, each.body["params"]["tenant"]) for each in posts] == [("/ours", "acme")] * 2
        assert {(each.headers["A2A-Version"], each.headers["Authorization"]) for each in far.requests} == {
            ("1.0", "Bearer the-token")
        }
        assert posts[0].body["params"]["configuration"]["returnImmediately"]

    def test_with_nothing_in_common_both_sides_are_named(self, far, step):
        far.card["supportedInterfaces"] = [interface(far.url, binding="GRPC"), interface(far.url, "0.2.5")]

        remote, words = (
            step(),
            "offers 1.0 over GRPC, 0.2.5 over JSONRPC, and Layover speaks A2A 1.0 and 0.3 over JSONRPC",
        )

        assert (words in remote.result.output, words in Peer.objects.get().refusal) == (True, True)
        assert (Peer.objects.get().protocol, far.calls()) == (None, [])

    def test_it_cannot_send_us_to_another_host(self, far, step):
        with fake_peer() as other:
            far.card["supportedInterfaces"] = [interface(other.url)]

            assert f"points to {other.url}" in step().result.output
            assert other.requests == []

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (
                {"capabilities": {"extensions": [{"uri": "urn:pay", "required": True}]}},
                "requires the extension urn:pay",
            ),
            ({"supportedInterfaces": 7}, "card cannot be read"),
            ({"supportedInterfaces": [interface("::")]}, "points to ::"),
            ({"description": "x" * 2**20}, "over 1,048,576 bytes"),
        ],
    )
    def test_one_that_cannot_be_used_fails_the_call_at_once(self, far, step, change, words):
        far.card |= change

        assert (words in step().result.output, far.calls()) == (True, [])

    def test_a_redirect_is_not_followed(self, far, step):
        far.answer = lambda request: (307, {})

        assert ("no agent card at" in step().result.output, len(far.requests)) == (True, 1)


class TestItsAnswers:
    def test_a_peer_that_refuses_our_address_is_polled(self, far, step):
        refusal = {"error": {"code": -32602, "message": "Private."}}
        far.results["SendMessage"] = lambda sent: (
            refusal if "taskPushNotificationConfig" in sent["configuration"] else {"result": {"task": task("WORKING")}}
        )

        delegation = step().delegation

        assert (delegation.state, delegation.calls_back) == ("started", False)

    @pytest.mark.parametrize(
        "answer", [{"error": {"code": -32603, "message": "Broken."}}, {"result": {}}, {"result": 7}, {}]
    )
    def test_a_send_that_has_reached_the_agent_is_not_repeated(self, far, step, answer):
        far.results["SendMessage"] = lambda sent: answer

        assert (step().result.ok, len(far.calls())) == (False, 1)

    def test_another_task_than_ours_settles_nothing(self, far, step):
        far.results["GetTask"] = task("COMPLETED", {"text": "Theirs."}, id="other")

        assert [step().state, step().state] == ["pending"] * 2
        assert "another task" in Delegation.objects.get().last_error

    def test_a_task_that_is_too_large_fails_the_call(self, far, step, monkeypatch):
        step()
        monkeypatch.setattr("sdk_bridge.a2a.client.MAX_REPLY_BYTES", 1000)
        far.results["GetTask"] = task("COMPLETED", {"text": "x" * 1000})

        assert "too large" in step().result.output

    def test_files_past_the_limits_are_named_and_left_out(self, far, step):
        files = [{"raw": "YQ", "filename": f"{number}", "mediaType": "?"} for number in range(11)]
        far.results["SendMessage"] = {"task": task("COMPLETED", *files)}

        remote = step()

        assert [each.data for each in remote.attachments.all()] == [b"a"] * 10
        assert remote.result.output[-1] == {
            "name": "10",
            "left_out": "A result may have 10 files, of 10,485,760 bytes together.",
        }

    @pytest.mark.parametrize("code", [-32602, -32603])
    def test_a_refused_answer_is_asked_for_again(self, far, step, code):
        far.results["GetTask"] = task("INPUT_REQUIRED", words="Which?")
        step(), step()
        far.results["SendMessage"] = lambda sent: {"error": {"code": code, "message": "Give a number."}}

        engine.answer(Call.objects.get(kind="question"), "That.")
        step(), step()

        assert Call.objects.open().get(kind="question").question.endswith(f"{code}: Give a number.")
        assert [each["method"] for each in far.calls()].count("SendMessage") == 2

    def test_an_answer_does_not_go_to_a_later_question(self, far, step):
        far.results["GetTask"] = task("INPUT_REQUIRED", words="Refund 5?")
        step(), step()
        far.results["GetTask"] = task("INPUT_REQUIRED", words="Refund 500?")

        engine.answer(Call.objects.get(kind="question"), "Yes")
        step()

        assert Call.objects.open().get(kind="question").question == "Refund 500?"
        assert [each["method"] for each in far.calls()].count("SendMessage") == 1

    def test_other_words_under_the_same_id_are_another_question(self, far, step):
        far.results["SendMessage"] = {"task": task("INPUT_REQUIRED", words="First?")}
        engine.answer(step().approvals.get(), "Yes")
        far.results["GetTask"] = task("WORKING", status=status("INPUT_REQUIRED", "Second?", messageId="First?"))

        assert step().approvals.open().get().question == "Second?"

    def test_a_task_that_cannot_be_read_fails_the_call(self, far, step, configure):
        configure(MAX_ATTEMPTS=3)
        far.results["GetTask"] = task("COMPLETED", {"raw": "!"})

        assert [step().state for _ in range(4)] == ["pending"] * 3 + ["settled"]
        assert "not base64" in step().result.output

    def test_data_that_is_null_or_no_number(self, far, step):
        far.results["SendMessage"] = {"task": task("COMPLETED", {"data": None}, {"data": float("nan")})}

        assert step().result.output == [None, "NaN"]

    @pytest.mark.parametrize("is_cancelled", [False, True])
    def test_the_task_of_a_send_whose_answer_was_lost_is_found_after_the_outage(self, far, step, is_cancelled):
        answer = far.answer
        far.answer = lambda request: (504, {}) if request.body else answer(request)
        remote = step()
        if is_cancelled:
            engine.cancel(remote.session)
        step()
        history = [far.calls()[0]["params"]["message"], *(status("WORKING", "More.")["message"] for _ in range(20))]
        far.results["ListTasks"] = lambda sent: {
            "result": {"tasks": [task("WORKING", history=history[-sent["historyLength"] :])]}
        }
        far.answer = answer

        step()

        methods = ["SendMessage", "ListTasks", "ListTasks", *["CancelTask"] * is_cancelled]
        assert ([each["method"] for each in far.calls()], Notification.objects.count()) == (methods, 0)

    def test_a_silent_peer_does_not_hold_up_a_workers_stop(self, far, step, stopping, configure):
        configure(SHUTDOWN_SECONDS=0.1)
        is_over = threading.Event()
        far.results["SendMessage"] = lambda sent: (
            stopping.set(),
            is_over.wait(),
            {"result": {"task": task("WORKING")}},
        )[-1]

        delegation = step().delegation

        is_over.set()
        assert (delegation.state, bool(delegation.lease_until)) == ("unsent", True)
        eventually(lambda: fresh(delegation).lease_until is None)

    @pytest.mark.parametrize("steps_before", [0, 1])
    def test_once_a_peer_is_back_calls_that_could_not_reach_it_try_at_once(self, far, step, layover, steps_before):
        for _ in range(steps_before):
            step()
        first = Delegation.objects.get()
        peer, _ = Peer.objects.update_or_create(name="scout", url=far.url, defaults={"failure": "Down."})
        later = {"peer": peer, "due_at": past() + timedelta(hours=1)}
        cut_off, _ = (
            remote_call(last_error=error, **later) for error in (f"{UNREACHABLE} (…)", "It answered HTTP 500")
        )
        Delegation.objects.filter(pk=first.pk).update(due_at=past())

        layover.worker.step_delegation(first.pk)

        assert Delegation.objects.due().get().call == cut_off

    def test_a_try_that_sent_nothing_is_no_reason_to_warn(self, far, step):
        answer, far.answer = far.answer, lambda request: (503, {})
        assert step().started_at is None
        far.answer = answer

        assert (step().delegation.state, len(far.calls()), Notification.objects.count()) == ("started", 1, 0)

    def test_a_question_that_the_task_has_left_behind_is_withdrawn(self, far, step):
        far.results["SendMessage"] = {"task": task("INPUT_REQUIRED", words="Which?")}
        asked = step().approvals.open().get()

        assert (step().state, fresh(asked).status) == ("pending", "cancelled")

    def test_a_success_whose_result_cannot_be_had_yet_is_waited_for(self, far, step, client):
        client.post(f"{step().callback_url}/a2a", update("COMPLETED"), content_type="application/json")
        far.results["GetTask"] = lambda sent: {"error": {"code": -32603, "message": "Down."}}
        assert {step().state for _ in range(6)} == {"pending"}

        far.results["GetTask"] = task("COMPLETED", {"text": "7"})

        assert step().result.output == "7"

    def test_a_schema_goes_as_words_and_as_metadata(self, far):
        A2AClient(far.url).create("Count.", operation_id="op", reply_to=None, schema={"minimum": 1})

        sent = far.calls()[0]["params"]["message"]
        assert json.dumps(sent["metadata"]) == '{"outputSchema": {"minimum": 1}}'
        assert sent["parts"][0]["text"].endswith('JSON Schema: {"minimum": 1}')


class TestPushes:
    def test_repeats_and_contradictions_of_a_whole_result(self, push):
        bodies = [task("COMPLETED", {"text": text}) for text in "aab"]

        verdicts = [
            *(push({"task": each}) for each in bodies),
            *map(push, [update("COMPLETED"), update("FAILED"), update("WORKING")]),
        ]

        assert verdicts == ["accepted", "duplicate", "conflict", "duplicate", "conflict", "late"]
        assert (fresh(push.call).result.output, Delivery.objects.count()) == ("a", 6)

    def test_a_success_without_its_result_is_held_for_a_poll(self, push):
        verdicts = [*map(push, [update("COMPLETED"), update("COMPLETED"), update("FAILED"), update("WORKING")])]

        assert verdicts == ["held", "duplicate", "conflict", "late"]
        assert (fresh(push.call).state, Delegation.objects.due().count()) == ("pending", 1)

    def test_updates_out_of_order_do_not_turn_progress_back(self, push):
        later, earlier = update("WORKING", "Nearly.", 2), update("INPUT_REQUIRED", "Which?", 1)

        assert [*map(push, [later, earlier, later])] == ["noted", "late", "duplicate"]
        assert ([each.data["message"] for each in Notification.objects.all()], Call.objects.count()) == (["Nearly."], 1)

    @pytest.mark.parametrize("state", ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED", "OF_A_LATER_VERSION"])
    def test_a_state_that_is_not_terminal_settles_nothing(self, push, state):
        assert (push({"task": task(state, {"text": "a"})}), fresh(push.call).state) == ("noted", "pending")
        assert Delegation.objects.due().exists() == state.endswith("REQUIRED")

    def test_one_after_a_cancel_is_late(self, push):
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
    def test_a_wrong_one_is_rejected_and_shown(self, push, admin_client, body, headers, words):
        assert (push(body, headers=headers), fresh(push.call).state) == (400, "pending")
        assert words in admin_client.get("/admin/sessions_app/rejectedevent/").text

    def test_only_a_remote_calls_token_takes_one(self, client):
        urls = parked_call().callback_url, f"/eve/v1/callback/lcb_{'a' * 43}"

        posted = [client.post(f"{url}/a2a/", update("FAILED"), content_type="application/json") for url in urls]

        assert ([each.status_code for each in posted], Call.objects.get().state) == ([400, 404], "pending")

    @pytest.mark.parametrize("timestamp", ["2026-01-01T10:00:00.123456", "2026-01-01T10:00:00+02:00", "yesterday"])
    def test_data_is_kept_exactly_and_any_time_is_taken(self, push, timestamp):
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

    def test_a_file_of_the_largest_size_is_taken(self, push):
        assert push({"task": task("COMPLETED", {"raw": base64.b64encode(bytes(10 * 2**20)).decode()})}) == "held"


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


def test_without_the_extra_a_declaration_names_it_and_so_do_the_routes(layover, client, monkeypatch):
    monkeypatch.setattr("sdk_bridge.a2a.protocol.find_spec", Mock(return_value=None))
    by_eve = RemoteAgent("eve", description="-", url="https://eve.example")
    layover.use(agent_with(by_eve, RemoteAgent("far", description="-", url="https://far.example", protocol="a2a")))

    (fault,) = check_configuration()

    assert (fault.msg, fault.hint) == ("far speaks a2a, which is not installed.", "Install the extra `layover[a2a]`.")
    assert "layover[a2a]" in client.post("/agents/shop/a2a").json()["error"]
