"""What a callee answers to sends and polls."""

import json
import threading
from datetime import timedelta

import pytest

from sdk_bridge.a2a.client import A2AClient
from sdk_bridge.http import Reply
from sessions_app import engine
from sessions_app.models import Call, Delegation, Notification, Peer
from tests.support.a2a_forms import status, task, update
from tests.support.rows import fresh, remote_call
from tests.support.shop import past
from tests.support.waiting import eventually

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def test_a_peer_that_refuses_our_address_is_polled(far, step):
    refusal = {"error": {"code": -32602, "message": "Private."}}
    far.results["SendMessage"] = lambda sent: (
        refusal if "taskPushNotificationConfig" in sent["configuration"] else {"result": {"task": task("WORKING")}}
    )

    delegation = step().delegation

    assert (delegation.state, delegation.calls_back) == ("started", False)


@pytest.mark.parametrize(
    "answer", [{"error": {"code": -32603, "message": "Broken."}}, {"result": {}}, {"result": 7}, {}]
)
def test_a_send_that_has_reached_the_agent_is_not_repeated(far, step, answer):
    far.results["SendMessage"] = lambda sent: answer

    assert ((result := step().result).ok, len(far.calls())) == (False, 1)
    assert "may have started" in result.output


def test_another_task_than_ours_settles_nothing(far, step):
    far.results["GetTask"] = task("COMPLETED", {"text": "Theirs."}, id="other")

    assert [step().state, step().state] == ["pending"] * 2
    assert "another task" in Delegation.objects.get().last_error


def test_a_task_that_is_too_large_fails_the_call(far, step, monkeypatch):
    step()
    monkeypatch.setattr("sdk_bridge.a2a.client.MAX_REPLY_BYTES", 1000)
    far.results["GetTask"] = task("COMPLETED", {"text": "x" * 1000})

    assert "too large" in step().result.output


def test_files_past_the_limits_are_named_and_left_out(far, step):
    files = [{"raw": "YQ", "filename": f"{number}", "mediaType": "?"} for number in range(11)]
    far.results["SendMessage"] = {"task": task("COMPLETED", *files)}

    remote = step()

    assert [each.data for each in remote.attachments.all()] == [b"a"] * 10
    assert remote.result.output[-1] == {
        "name": "10",
        "left_out": "A result may have 10 files, of 10,485,760 bytes together.",
    }


@pytest.mark.parametrize("code", [-32602, -32603])
def test_a_refused_answer_is_asked_for_again(far, step, code):
    far.results["GetTask"] = task("INPUT_REQUIRED", words="Which?")
    step(), step()
    far.results["SendMessage"] = lambda sent: {"error": {"code": code, "message": "Give a number."}}

    engine.answer(Call.objects.get(kind="question"), "That.")
    step(), step()

    assert Call.objects.open().get(kind="question").question.endswith(f"{code}: Give a number.")
    assert [each["method"] for each in far.calls()].count("SendMessage") == 2


def test_an_answer_does_not_go_to_a_later_question(far, step):
    far.results["GetTask"] = task("INPUT_REQUIRED", words="Refund 5?")
    step(), step()
    far.results["GetTask"] = task("INPUT_REQUIRED", words="Refund 500?")

    engine.answer(Call.objects.get(kind="question"), "Yes")
    step()

    assert Call.objects.open().get(kind="question").question == "Refund 500?"
    assert [each["method"] for each in far.calls()].count("SendMessage") == 1


def test_other_words_under_the_same_id_are_another_question(far, step):
    far.results["SendMessage"] = {"task": task("INPUT_REQUIRED", words="First?")}
    engine.answer(step().sub_calls.get(), "Yes")
    far.results["GetTask"] = task("WORKING", status=status("INPUT_REQUIRED", "Second?", messageId="First?"))

    assert step().sub_calls.open().get().question == "Second?"


def test_a_task_that_cannot_be_read_fails_the_call(far, step, configure):
    configure(MAX_ATTEMPTS=3)
    far.results["GetTask"] = task("COMPLETED", {"raw": "!"})

    assert [step().state for _ in range(4)] == ["pending"] * 3 + ["settled"]
    assert "not base64" in step().result.output


def test_data_that_is_null_or_no_number(far, step):
    far.results["SendMessage"] = {"task": task("COMPLETED", {"data": None}, {"data": float("nan")})}

    assert step().result.output == [None, "NaN"]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_task_of_a_send_whose_answer_was_lost_is_found_after_the_outage(far, step, is_cancelled):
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


def test_a_silent_peer_does_not_hold_up_a_workers_stop(far, step, stopping, configure):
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
def test_once_a_peer_is_back_calls_that_could_not_reach_it_try_at_once(far, step, layover, steps_before):
    for _ in range(steps_before):
        step()
    first = Delegation.objects.get()
    peer, _ = Peer.objects.update_or_create(name="scout", url=far.url, defaults={"failure": "Down."})
    later = {"peer": peer, "due_at": past() + timedelta(hours=1)}
    cut_off, _ = (remote_call(last_error_code=Reply(status, {}).refusal().error_code, **later) for status in (503, 500))
    Delegation.objects.filter(pk=first.pk).update(due_at=past())

    layover.worker.perform("layover.tend_remote", first.pk)

    assert Delegation.objects.due().get().call == cut_off


def test_a_try_that_sent_nothing_is_no_reason_to_warn(far, step):
    answer, far.answer = far.answer, lambda request: (503, {})
    assert step().started_at is None
    far.answer = answer

    assert (step().delegation.state, len(far.calls()), Notification.objects.count()) == ("started", 1, 0)


def test_a_question_that_the_task_has_left_behind_is_withdrawn(far, step):
    far.results["SendMessage"] = {"task": task("INPUT_REQUIRED", words="Which?")}
    asked = step().sub_calls.open().get()

    assert (step().state, fresh(asked).status) == ("pending", "cancelled")


def test_a_success_whose_result_cannot_be_had_yet_is_waited_for(far, step, client):
    client.post(f"{step().callback_url}/a2a", update("COMPLETED"), content_type="application/json")
    far.results["GetTask"] = lambda sent: {"error": {"code": -32603, "message": "Down."}}
    assert {step().state for _ in range(6)} == {"pending"}

    far.results["GetTask"] = task("COMPLETED", {"text": "7"})

    assert step().result.output == "7"


def test_a_schema_goes_as_words_and_as_metadata(far):
    A2AClient(far.url).create("Count.", operation_id="op", reply_to=None, schema={"minimum": 1})

    sent = far.calls()[0]["params"]["message"]
    assert json.dumps(sent["metadata"]) == '{"outputSchema": {"minimum": 1}}'
    assert sent["parts"][0]["text"].endswith('JSON Schema: {"minimum": 1}')


def test_the_console_says_that_a_call_waits_for_its_questions_answer(far, step, admin_client):
    def page():
        return admin_client.get("/admin/sessions_app/pendingcall/").text

    far.results["SendMessage"] = {"task": task("INPUT_REQUIRED", words="Which?")}
    asked = step().sub_calls.get()
    assert ("waits for an answer from here" in page(), "agent&#x27;s callback" in page()) == (True, False)

    engine.answer(asked, "That.")
    assert "agent&#x27;s callback" in page()


def test_our_token_in_its_error_is_neither_stored_nor_logged(far, step, caplog):
    far.results["SendMessage"] = lambda sent: {"error": {"code": -32603, "message": "No room for the-scouts-token."}}
    kept = [step().result.output, Peer.objects.get().refusal, caplog.text]

    assert ["No room for [redacted]" in text for text in kept] == [True] * 3
