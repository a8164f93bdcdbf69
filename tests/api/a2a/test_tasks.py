"""A task's life: questions, approvals, streams and pushes."""

import json
from dataclasses import replace

import pytest

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.engine.calls.settle import settle
from sessions_app.features.remote import outbox
from sessions_app.models import Call, OutboundAttempt, OutboundCallback, Session, Turn
from tests.support.console import CONSOLE
from tests.support.peers import fake_peer, this_layover
from tests.support.rows import parked_call
from tests.support.shop import agent_with, past, skip_back_off
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_databases


def told(events):
    def in_a_word(event):
        ((kind, fields),) = event.items()
        return (
            fields["artifact"]["parts"][0]["text"]
            if kind == "artifactUpdate"
            else f"{kind} {fields['status']['state'][11:]}"
        )

    return [*map(in_a_word, events)]


class TestQuestions:
    def test_questions_come_one_at_a_time_and_a_repeated_answer_counts_once(self, layover, a2a):
        task_id = a2a.start(
            [call("ask", question="Colour?", choices=["Red", "Blue"]), call("ask", question="Size?")], "Done."
        )
        layover.work()
        status = a2a("GetTask", id=task_id)["status"]
        assert [part.get("text") or part["data"] for part in status["message"]["parts"]] == [
            "Colour?",
            {"choices": ["Red", "Blue"]},
        ]
        assert a2a.reply(task_id, "Green")["error"]["code"] == -32602
        assert task_id in a2a.reply("", "Red", contextId=status["message"]["contextId"])["error"]["message"]

        a2a.reply(task_id, "red", messageId="m"), a2a.reply(task_id, "red", messageId="m")
        assert (
            a2a.reply(task_id, "Blue", metadata={"questionId": status["message"]["messageId"]})["error"]["code"]
            == -32004
        )
        assert a2a.status(task_id) == ("INPUT_REQUIRED", "Size?")
        assert a2a.reply(task_id, "XL")["result"]["task"]["status"]["state"] == "TASK_STATE_WORKING"
        layover.work()

        task = a2a("GetTask", id=task_id, historyLength=4)
        assert (layover.model.requests[-1].results, task["artifacts"][0]["parts"]) == (
            ["Red", "XL"],
            [{"text": "Done."}],
        )
        assert [each["parts"][0]["text"] for each in task["history"]] == ["Colour?", "red", "Size?", "XL"]
        assert "history" not in a2a("GetTask", id=task_id, historyLength=0)

    @pytest.mark.parametrize(("answer", "read"), [(" Approve\n", "<paid 5>"), ("DENY: too much", "(reason: too much)")])
    def test_an_approval_for_the_owner_is_the_senders(self, layover, a2a, answer, read):
        task_id = a2a.start(call("pay", cents=5))
        layover.work()
        assert a2a.status(task_id) == ("INPUT_REQUIRED", 'Approve pay with {"cents": 5}? Answer approve or deny.')
        assert a2a.reply(task_id, "approve, but only 3")["error"]["code"] == -32602

        a2a.reply(task_id, answer)
        layover.work()

        assert read in layover.model.requests[-1].results[0]

    def test_an_approval_for_staff_is_not(self, layover, a2a, shop):
        task_id = a2a.start(call("refund", cents=5))
        layover.work()

        assert a2a.status(task_id) == ("WORKING", "It waits for an operator's approval.")
        assert (a2a.reply(task_id, "approve")["error"]["code"], Call.objects.open().count(), shop.ran) == (
            -32004,
            1,
            [],
        )

    def test_a_failure_has_only_the_words_that_an_owner_gets(self, layover, a2a):
        task_id = a2a.start(Fail(400, "No such model"))
        layover.work()

        assert a2a.status(task_id) == ("FAILED", "The turn failed.")
        assert "No such model" not in a2a.post("ListTasks", {"historyLength": 9}).text


class TestStreams:
    def test_every_stream_has_the_same_events_in_order_however_late_it_is_read(self, layover, a2a):
        task_id = a2a.start(call("ask", question="Which?"), "Done\u2028.")
        streams = [a2a.stream("SubscribeToTask", id=task_id) for _ in range(3)]
        assert told(map(next, streams)) == ["task SUBMITTED"] * 3
        streams.pop().close()
        layover.work()
        early = [next(streams[0]), next(streams[0])]

        a2a.reply(task_id, "That.")
        layover.work()

        assert (events := [*early, *streams[0]]) == list(streams[1])
        updates = [f"statusUpdate {state}" for state in ("WORKING", "INPUT_REQUIRED", "WORKING")]
        assert told(events) == [*updates, "Done\u2028.", "statusUpdate COMPLETED"]

    def test_a_sends_stream_ends_at_a_question(self, layover, a2a):
        parts = [{"kind": "text", "text": layover.model.script(call("ask", question="Which?"))}]
        stream = a2a.stream("message/stream", "0.3", message={"messageId": "m", "role": "user", "parts": parts})
        assert next(stream)["kind"] == "task"

        layover.work()

        assert [(each["status"]["state"], each["final"]) for each in stream] == [
            ("working", False),
            ("input-required", True),
        ]

    def test_a_send_blocks_unless_it_is_told_not_to(self, layover, a2a):
        def blocking(text, **fields):
            chunks = iter(a2a.post("SendMessage", {"message": a2a.message(text, **fields)["message"]}))
            assert next(chunks) == b"\n"
            layover.work()
            return json.loads(b"".join(chunks))["result"]["task"]

        asking = blocking(layover.model.script(call("ask", question="Which?"), "Done."))
        ended = blocking("That.", taskId=asking["id"])

        assert (asking["status"]["state"], ended["artifacts"][0]["parts"]) == (
            "TASK_STATE_INPUT_REQUIRED",
            [{"text": "Done."}],
        )


class TestPushes:
    @pytest.fixture
    def hook(self, configure):
        configure(PUBLIC_URL="http://127.0.0.1:0")  # so that pushes may go to loopback
        with fake_peer() as server:
            server.states = lambda path: [
                each.body["task"]["status"]["state"][11:] for each in server.requests if each.path == path
            ]
            yield server

    def test_each_address_hears_of_a_childs_question_and_of_the_end_with_its_own_credentials(self, layover, a2a, hook):
        config = {
            "url": f"{hook.url}/a",
            "token": "its-token",
            "authentication": {"scheme": "Bearer", "credentials": "its-secret"},
        }
        inner = layover.model.script(call("ask", question="Which?"), "Found.")
        task_id = a2a.start(call("scout", message=inner), "Done.", configuration={"taskPushNotificationConfig": config})
        a2a(
            "tasks/pushNotificationConfig/set",
            version="0.3",
            taskId=task_id,
            pushNotificationConfig={"url": f"{hook.url}/old"},
        )
        layover.work()
        assert (hook.states("/a")[-1], OutboundCallback.objects.get().state) == ("INPUT_REQUIRED", "waiting")

        a2a.reply(task_id, "That.")
        layover.work()

        new, old = hook.requests[-2:]
        assert (new.body["task"]["artifacts"][0]["parts"], old.body["kind"], old.body["status"]["state"]) == (
            [{"text": "Done."}],
            "task",
            "completed",
        )
        names = "Authorization", "X-A2A-Notification-Token", "Content-Type"
        assert [new.headers[name] for name in names] == ["Bearer its-secret", "its-token", "application/a2a+json"]
        assert (old.headers["Authorization"], OutboundCallback.objects.get().state) == (None, "delivered")

    @pytest.mark.no_runtime
    def test_the_next_question_is_pushed_though_the_answer_was_stamped_before_it_opened(self, layover, a2a, hook):
        turn = Turn.objects.get(pk=a2a.start(configuration={"taskPushNotificationConfig": {"url": hook.url}}))
        turn.move("running", started_at=past())
        first, _ = (parked_call("question", turn=turn, question=words) for words in ("One?", "Two?"))
        layover.worker.perform("layover.send_callback", turn.id)

        settle(first, "operator", ok=True, output="Yes", at=first.created_at)
        layover.worker.perform("layover.send_callback", turn.id)

        assert [each.body["task"]["status"]["message"]["parts"][0]["text"] for each in hook.requests] == [
            "One?",
            "Two?",
        ]

    def test_a_push_is_repeated_only_to_who_missed_it_and_the_console_shows_no_secret(
        self, layover, a2a, hook, admin_client, caplog
    ):
        task_id, answers = (
            a2a.start("Done."),
            {"/up": [200], "/down?key=in-the-query": [503, 200, 200], "/gone": [410, 410]},
        )
        hook.answer = lambda request: (
            answers[request.path].pop(0),
            {"error": f"{request.path} {request.headers['X-A2A-Notification-Token']}"},
        )
        layover.work()
        for path in answers:
            a2a("CreateTaskPushNotificationConfig", taskId=task_id, url=hook.url + path, token="in-the-header")
        layover.work()
        assert OutboundCallback.objects.get().state == "sending"

        skip_back_off(layover)
        layover.work()

        assert ([len(hook.states(path)) for path in answers], OutboundCallback.objects.get().state) == (
            [1, 2, 1],
            "refused",
        )
        page = admin_client.get(f"{CONSOLE}outboundcallback/{task_id}/change/").text
        assert ("HTTP 503" in page, "which refused" in page, "in-the-" in page + caplog.text) == (True, True, False)
        answers["/up"].append(200)
        outbox.resend(task_id)
        layover.work()
        assert [len(hook.states(path)) for path in answers] == [2, 3, 2]

    @pytest.mark.no_runtime
    def test_configurations_last_until_they_are_deleted(self, layover, a2a, hook):
        task = {"taskId": a2a.start()}
        made = [a2a("CreateTaskPushNotificationConfig", **task, url=f"{hook.url}/{path}") for path in "aab"]
        assert a2a("ListTaskPushNotificationConfigs", **task)["configs"] == made[1:]
        assert a2a("GetTaskPushNotificationConfig", **task, id=made[2]["id"]) == made[2]
        assert (
            a2a("tasks/pushNotificationConfig/get", version="0.3", id=task["taskId"])["pushNotificationConfig"]["id"]
            == made[0]["id"]
        )

        assert [a2a("DeleteTaskPushNotificationConfig", **task, id=made[0]["id"]) for _ in range(2)] == [{}, {}]
        a2a("CancelTask", id=task["taskId"])
        layover.work()

        assert (hook.states("/a"), hook.states("/b")) == ([], ["CANCELED"])
        assert a2a.error("GetTaskPushNotificationConfig", **task, id=made[0]["id"]) == -32001
        a2a("DeleteTaskPushNotificationConfig", **task, id=made[2]["id"])
        assert (a2a("ListTaskPushNotificationConfigs", **task)["configs"], OutboundCallback.objects.count()) == ([], 0)

    @pytest.mark.no_runtime
    @pytest.mark.parametrize(
        "config",
        [
            *(
                {"url": url}
                for url in (
                    "http://127.0.0.1/",
                    "http://10.0.0.1/",
                    "http://[::ffff:10.0.0.1]/",
                    "file:///a",
                    "https://a:b@c.example",
                )
            ),
            {"token": "a\r\nX-Other: b"},
            {"authentication": {"scheme": "Bearer a", "credentials": "b"}},
        ],
    )
    def test_a_configuration_that_cannot_be_used_starts_nothing(self, a2a, config):
        sent = a2a.message(configuration={"taskPushNotificationConfig": {"url": "https://caller.example", **config}})

        assert (a2a.error("SendMessage", **sent), Session.objects.count()) == (-32602, 0)

    @pytest.mark.no_runtime
    def test_a_name_that_leads_to_a_private_address_is_not_connected_to(self, layover, a2a, monkeypatch):
        task_id = a2a.start(configuration={"taskPushNotificationConfig": {"url": "https://caller.example"}})

        with monkeypatch.context() as patch:
            patch.setattr("socket.getaddrinfo", lambda *arguments, **options: [(0, 0, 0, "", ("10.0.0.1", 0))])
            layover.worker.perform("layover.send_callback", task_id)

        assert "private or reserved address" in OutboundAttempt.objects.get().answer

    @pytest.mark.no_runtime
    def test_there_is_a_limit(self, a2a):
        task = {"taskId": a2a.start(), "url": "https://caller.example"}

        answers = [a2a.answer("CreateTaskPushNotificationConfig", **task, id=str(number)) for number in (*range(11), 0)]

        assert ["error" in each for each in answers] == [False] * 10 + [True, False]


def test_one_layover_passes_on_anothers_question_approval_and_typed_answer(layover, a2a, served, configure):
    with this_layover() as web:
        configure(PUBLIC_URL=web.url)
        token = a2a.client.defaults["HTTP_AUTHORIZATION"].split()[1]
        far = RemoteAgent("far", description="-", url=f"{web.url}/agents/shop", protocol="a2a", token=token)
        inner = layover.model.script(
            call("ask", question="Colour?", choices=["Red"]), call("pay", cents=5), '{"total": 5}'
        )
        asked = call("far", message=inner, outputSchema={"type": "object", "required": ["total"]})
        turn = layover.run(replace(agent_with(far), name="front"), asked)

        def next_question():
            layover.work()
            return turn.calls.open().filter(kind="question").first()

        for choices in (["Red"], ["approve", "deny"]):
            question = eventually(next_question, 10)
            assert question.choices == choices
            engine.answer(question, choices[0])

        assert layover.resume(turn).state == "completed"
    event = turn.calls.get(kind="remote").result
    assert (json.dumps(event.output), Call.objects.get(name="pay", kind="tool").result.ok) == ('{"total": 5}', True)
