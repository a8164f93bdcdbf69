"""CopilotKit's route, with the requests that its chat sends. `tests/site/test_copilotkit.py` drives the real one."""

import base64
import json
import uuid

import pytest

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.agents import Refuse, ask_user
from sessions_app.models import Call, Session, Turn
from sessions_app.origins.copilot.prompts import STOPPED
from tests.support.ag_ui import events_in, user
from tests.support.files import png
from tests.support.rows import user_with
from tests.support.shop import agent_with

ROUTE = "/agents/shop/copilotkit"
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
SUGGEST = {"name": "copilotkitSuggest", "description": "-", "parameters": {"type": "object"}}
OFFER = {"title": "Track it", "message": "Where is it?"}


def body(messages, **more):
    marks = {"threadId": "main", "runId": uuid.uuid4().hex, "forwardedProps": {"__copilotkitRequestId": "1"}}
    return {**marks, "tools": [], "context": [], "state": {}, "messages": messages, **more}


class Chat:
    """`messages` is the snapshot of the latest run, which is read once the work is done."""

    def __init__(self, layover, api):
        self.layover, self.api, self.messages = layover, api, []

    def post(self, method, messages=(), **more):
        return self.api.post(
            ROUTE, {"method": method, "params": {"agentId": "default"}, "body": body(messages, **more)}
        )

    def read(self, response):
        self.layover.work()
        events = [event for event, _ in events_in(response)]
        response.close()
        self.messages, self.ending = events[1]["messages"], events[-1]
        return [each["content"] for each in self.messages if each["role"] == "assistant" and each.get("content")]

    def run(self, messages, **more):
        return self.read(self.post("agent/run", messages, **more))

    def say(self, *steps, **more):
        return self.run([*self.messages, user(self.layover.model.script(*steps))], **more)

    def reload(self):
        return self.read(self.post("agent/connect"))

    def up_to(self, number, **change):
        """Return the thread as far as one of the user's messages, which Regenerate and Edit send."""
        place = [at for at, each in enumerate(self.messages) if each["role"] == "user"][number]
        return [*self.messages[:place], self.messages[place] | change]

    def stop(self):
        stop = {"method": "agent/stop", "params": {"agentId": "default", "threadId": "main"}, "body": {"runId": "1"}}
        return self.api.post(ROUTE, stop).json()["stopped"]

    def suggestions(self, *steps, messages=None, route=ROUTE):
        task = self.layover.model.script(
            *steps, prompt="Suggest what the user could say next, and call the tool for it."
        )
        asking = [*(self.messages if messages is None else messages), user(task)]
        run = body(asking, threadId=uuid.uuid4().hex, tools=[SUGGEST], forwardedProps={})
        response = self.api.post(route, {"method": "agent/run", "body": run} if route == ROUTE else run)
        events = [event for event, _ in events_in(response)]
        response.close()
        self.ending = events[-1]
        return [each for event in events if "delta" in event for each in json.loads(event["delta"])["suggestions"]]


@pytest.fixture
def serve(layover, shop, configure):
    configure(WSGI_STREAMS=2)
    return lambda **more: layover.use(agent_with(*shop.agent.tools, ask_user, serve_chat=True, chat_tools=True, **more))


@pytest.fixture
def join(layover, api_as, serve):
    serve()
    return lambda: Chat(layover, api_as(user_with(staff=False)))


@pytest.fixture
def chat(join):
    return join()


@pytest.mark.no_runtime
def test_it_describes_itself_to_a_user_and_names_what_is_wrong_with_an_envelope(chat, client):
    info = chat.api.post(ROUTE, {"method": "info"}).json()
    assert (list(info["agents"]), info["telemetryDisabled"]) == (["default"], True)
    assert client.post(ROUTE, {"method": "info"}, "application/json").status_code == 401
    assert chat.api.post("/agents/nobody/copilotkit", {"method": "info"}).status_code == 404

    for envelope, field in [
        ([], "method"),
        ({"method": ["transcribe"]}, "method"),
        ({"method": "agent/stop", "params": {"threadId": 1}}, "params.threadId"),
        ({"method": "agent/connect"}, "body"),
        ({"method": "agent/run", "body": body([], tools=[SUGGEST])}, "messages"),
    ]:
        response = chat.api.post(ROUTE, envelope)
        assert (response.status_code, response.json()["error"].partition(":")[0]) == (400, field)


def test_stop_cancels_only_its_senders_turn_and_a_lost_connection_none(join, shop):
    ana, ben, eve = join(), join(), join()
    for chat, value in ((ana, "ana"), (ben, "ben")):
        chat.post("agent/run", [user(chat.layover.model.script(call("charge", value=value), "Paid."))]).close()

    assert (eve.stop(), ana.stop(), ana.stop()) == (False, True, False)

    assert (ana.reload(), ben.reload(), eve.reload(), shop.ran) == (["Stopped."], ["Paid."], [], ["ben"])


@pytest.mark.no_runtime
def test_a_reload_takes_no_message(chat):
    assert (chat.read(chat.post("agent/connect", [user("Pay.")])), Session.objects.count()) == ([], 0)


def test_regenerate_and_edit_replace_what_they_take_back(layover, chat, api, admin_client):
    chat.say(in_order("One.", "Uno."))
    chat.say("Two.")

    assert chat.run(stale := chat.up_to(0)) == ["Uno."]
    assert chat.run(chat.up_to(0, content=layover.model.script("Three."))) == chat.reload() == ["Three."]

    assert chat.run(stale)[-1].startswith("That message has been replaced meanwhile.")
    session = Session.objects.get()
    turns = api.get(f"/api/v1/sessions/{session.pk}").json()["turns"]
    assert [turn["replaced"] for turn in turns] == ["turn", "turn", "turn", None]
    assert admin_client.get(f"/admin/sessions_app/session/{session.pk}/change/").text.count("took back this turn") == 3


def test_regenerate_keeps_a_tools_result_and_an_edit_before_the_tool_is_refused(layover, chat, shop):
    chat.say(call("charge", value="a"), in_order("Paid.", "It is paid.", "All paid."))

    assert chat.run(chat.up_to(0)) == ["It is paid."]
    assert chat.run(chat.messages[:-1]) == ["All paid."]  # a front end may drop only the answer
    answer, refusal = chat.run(chat.up_to(0, content="Pay twice."))

    assert (answer, "charge has run" in refusal, chat.ending["code"]) == ("All paid.", True, "refused")
    assert (chat.reload(), shop.ran, Turn.objects.count()) == (["All paid."], ["a"], 3)


def test_a_tab_takes_back_nothing_that_it_has_not_shown(chat):
    def regenerate(messages, last):
        return chat.run(messages, forwardedProps={"lastPromptId": last[-1]["id"]})

    chat.say(in_order("One.", "Uno."))
    chat.say("Two.")
    first, second = chat.up_to(0), chat.up_to(1)

    *answers, refusal = regenerate(first, last=first)

    assert (answers, refusal.startswith("The conversation has gone on elsewhere")) == (["One.", "Two."], True)
    assert regenerate(first, last=second) == ["Uno."]


@pytest.mark.parametrize(("first", "is_told"), [("Blue", True), ("Red", False), (None, True)])
def test_an_answer_that_came_too_late_to_count_gets_a_notice(chat, first, is_told):
    chat.say(call("ask_user", question="Which?"), "Noted.")
    [interrupt] = chat.ending["outcome"]["interrupts"]
    engine.answer(interrupt["id"], first) if first else chat.stop()

    said = chat.run(chat.messages, resume=[{"interruptId": interrupt["id"], "status": "resolved", "payload": "Red"}])

    assert said[-1].startswith("Your answer came too late: ask_user had") is is_told


def test_the_model_reads_a_stopped_message_once_with_the_next(layover, chat):
    def stop(text):
        chat.post("agent/run", [*chat.messages, user(text)]).close()
        chat.stop()
        chat.reload()

    chat.say("Hello.")
    stop("Write an essay.")
    stop("On owls.")

    assert chat.say("A short one.")[-1] == chat.run(chat.up_to(-1))[-1] == "A short one."
    chat.say("Bye.")

    told = [text for role, text in layover.model.requests[-1].messages if role == "user"]
    assert [text.count(STOPPED) for text in told] == [0, 2, 0]
    assert f"Write an essay.{STOPPED}On owls.{STOPPED}" in told[1]


def test_a_notice_says_what_the_model_does_not_get_of_a_file(layover, chat):
    def say(count):
        source = {"type": "data", "value": base64.b64encode(bytes(99)).decode(), "mimeType": "application/zip"}
        files = [{"type": "document", "source": source, "metadata": {"filename": "[a](b).zip"}}] * count
        return chat.run([*chat.messages, user([{"type": "text", "text": layover.model.script("Seen.")}, *files])])

    loss, answer = say(1)

    assert (loss.startswith("`[a](b).zip`: The model gets only its name"), answer) == (True, "Seen.")
    assert ("10" in (refusal := say(11)[-1]), "messages." in refusal) == (True, False)


def test_only_copilotkit_regenerates_on_the_plain_route(chat):
    chat.say(in_order("One.", "Uno."))
    cut = chat.up_to(0)

    assert chat.read(chat.api.post("/agents/shop/ag-ui", body(cut, forwardedProps={}))) == ["One."]
    assert chat.read(chat.api.post("/agents/shop/ag-ui", body(cut))) == ["Uno."]


def test_nobody_redoes_anothers_turn_or_one_that_is_closed_to_them(join, serve):
    ana, ben = join(), join()
    ana.say("One.")
    ben.say("Two.")

    assert ben.run(ana.up_to(0))[-1] == "That message is no longer stored. Send it as a new message."
    serve(serve_owners=lambda person: False)
    assert ana.run(ana.up_to(0)) == ["One.", "No agent named 'shop' is open to you."]
    assert Turn.objects.count() == 2


def test_a_refused_redo_leaves_an_open_question_open(chat):
    chat.say("One.")
    chat.say(call("ask_user", question="Which?"), "Red it is.")

    assert chat.run(chat.up_to(0))[-1].startswith("The agent is still at work.")

    [interrupt] = chat.ending["outcome"]["interrupts"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": "Red"}]
    assert chat.run(chat.up_to(1), resume=resume) == ["One.", "Red it is."]


def test_a_redo_does_not_have_the_front_end_run_its_tool_again(chat):
    chat.say(call("locate"), "I cannot tell.", tools=[LOCATE])

    assert chat.run(chat.up_to(0), tools=[LOCATE]) == ["I cannot tell."]
    assert [each.is_open for each in Call.objects.all()] == [False]


def test_failures_and_refusals_are_messages_that_no_model_reads(layover, chat):
    link = {"type": "image", "source": {"type": "url", "value": "/a.png"}}
    [refusal] = chat.run([user([{"type": "text", "text": "Look."}, link])])
    assert (chat.messages[0]["content"], "Layover fetches no URL" in refusal) == ("Look.", True)

    assert (chat.say(Fail(400, "the-instructions")), chat.ending["code"]) == (["The turn failed."], "failed")
    assert chat.say("Fine.") == ["The turn failed.", "Fine."]
    assert not any(words in layover.model.requests[-1].text for words in ("The turn failed.", "fetches no URL"))
    assert chat.run(chat.messages)[-1].startswith("Nothing new was sent.")


def test_a_prompts_files_come_back_as_links_and_outlast_a_redo(layover, join):
    def part(kind, data, media_type, name):
        source = {"type": "data", "value": base64.b64encode(data).decode(), "mimeType": media_type}
        return {"type": kind, "source": source, "metadata": {"filename": name}}

    chat, other = join(), join()
    files = part("image", png(1), "image/png", "a.png"), part("document", b"notes", "text/plain", "a.txt")
    chat.run([user([{"type": "text", "text": layover.model.script("Seen.")}, *files])])
    chat.run(chat.up_to(0))

    words, picture, notes = chat.messages[0]["content"]
    assert [(each["type"], each["metadata"]) for each in (picture, notes)] == [
        (f["type"], f["metadata"]) for f in files
    ]
    assert (chat.api.get(url := picture["source"]["value"]).content, other.api.get(url).status_code) == (png(1), 404)

    assert chat.run(chat.up_to(0, content=[words, picture])) == ["Seen."]
    assert (layover.model.requests[-1].files, "a.txt" in layover.model.requests[-1].text) == ([png(1)], False)


@pytest.mark.parametrize("route", [ROUTE, "/agents/shop/ag-ui"])
def test_suggestions_take_one_counted_request_and_no_session_or_tool(layover, chat, shop, route):
    chat.say(call("look", value="hidden"), "It has shipped.")
    steps = [call("charge", value="a"), call("copilotkitSuggest", suggestions=[OFFER, {"title": 1}, "junk"])]

    assert chat.suggestions(steps, route=route) == [OFFER]

    layover.work()
    request = layover.model.requests[-1]
    assert (list(request.tools), "It has shipped." in request.text) == (["copilotkitSuggest"], True)
    assert ("hidden" in request.text, shop.ran, Turn.objects.count()) == (False, ["hidden"], 1)
    assert engine.usage().requests == len(layover.model.requests) == 3


def test_when_there_are_no_suggestions(layover, join, serve, caplog):
    def over_budget(agent, session):
        raise Refuse("Over budget.")

    ana, ben, offer = join(), join(), call("copilotkitSuggest", suggestions=[OFFER])
    ana.say("Hello.")

    assert ben.suggestions(offer) == ben.suggestions(offer, messages=ana.messages) == []
    assert (ana.suggestions("Words."), ana.ending["message"]) == ([], "The model gave no suggestions.")
    assert ana.suggestions(Fail(400, "the-instructions")) == []
    assert ("the-instructions" in ana.ending["message"], "the-instructions" in caplog.text) == (False, True)
    serve(configure=over_budget)
    assert (ana.suggestions(offer), ana.ending["message"]) == ([], "Over budget.")
    assert (Session.objects.count(), len(layover.model.requests)) == (1, 3)
