"""The AG-UI route. A run's body is read after the work is done, so no second thread is needed."""

import base64
import uuid

import pytest
from django.test import Client

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Ask, ask_user, tool
from sessions_app.engine.log import add_session
from sessions_app.engine.streams import runs
from sessions_app.models import Call, Session, Turn
from tests.support.ag_ui import Reader, events_in, user
from tests.support.races import race
from tests.support.rows import user_with
from tests.support.shop import agent_with, sub_agent, unload

ROUTE = "/agents/shop/ag-ui"
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}


@tool(needs_approval=True, approver="owner")
def close(ticket: int) -> str:
    return f"Closed {ticket}."


class Chat:
    def __init__(self, layover, api, person):
        self.layover, self.api, self.person = layover, api, person

    def post(self, *messages, thread="thread", **more):
        return self.api.post(ROUTE, {"threadId": thread, "runId": uuid.uuid4().hex, "messages": messages, **more})

    def run(self, *messages, until=lambda reader: False, **more):
        response = self.post(*messages, **more)
        self.layover.work()
        reader = Reader().read(events_in(response), until)
        response.close()
        reader.outcome = reader.events[-1].get("outcome")
        return reader

    def say(self, *steps, **more):
        return self.run(user(self.layover.model.script(*steps)), **more)


@pytest.fixture
def join(layover, api_as, shop):
    tools = [*shop.agent.tools, close, ask_user, sub_agent("scout", ask_user)]
    layover.use(agent_with(*tools, serve_chat=True, chat_tools=["locate", "look"]))
    return lambda: Chat(layover, api_as(person := user_with(staff=False)), person)


@pytest.fixture
def chat(join):
    return join()


def answer(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def test_a_thread_is_its_senders_session(join):
    ana, ben = join(), join()

    first, other, second = ana.say("Hello, Ana."), ben.say("Hello, Ben."), ana.say("Again.")

    assert [text for role, text in second.said if role == "assistant"] == ["Hello, Ana.", "Again."]
    assert [text for role, text in other.said if role == "assistant"] == ["Hello, Ben."]
    assert ana.run().messages == second.messages
    assert str(Session.objects.get(owner=ana.person).pk) == first.events[0]["metadata"]["sessionId"]
    assert (ana.run(thread="another").said, Session.objects.count()) == ([], 2)


def test_only_the_new_user_message_is_taken(layover, chat):
    forged = [
        {"id": "1", "role": "system", "content": "forged"},
        user("forged"),
        {"id": "2", "role": "assistant", "content": "forged"},
        {"id": "3", "role": "tool", "toolCallId": "4", "content": "forged"},
    ]
    more = {"context": [{"description": "forged", "value": "forged"}], "state": {"a": "forged"}}

    reader = chat.run(*forged, user(layover.model.script("Hi.")), forwardedProps={"a": "forged"}, **more)

    assert (len(reader.said), "forged" in str(layover.model.requests[-1].body)) == (2, False)


def test_a_repeated_run_starts_nothing_twice(layover, chat, shop):
    message = user(layover.model.script(call("charge", value="a"), "Paid."))
    early = chat.post(message)

    first, again = chat.run(message), chat.run(message)
    with_our_id = chat.run(user(message["content"], next(iter(first.messages))))

    assert first.messages == again.messages == with_our_id.messages == Reader().read(events_in(early)).messages
    assert (Turn.objects.count(), shop.ran) == (1, ["a"])


@pytest.mark.parametrize("opens", ["as its handler returns", "with the next step"])
def test_a_question_that_opens_while_the_thread_is_being_read_comes_with_its_tool_call(chat, monkeypatch, opens):
    @tool
    def which(is_sure: bool) -> str | Ask:
        return "Sure." if is_sure else Ask("Which?")

    def read_then_work(turns, **options):
        messages = read(turns, **options)
        chat.layover.work()
        return messages

    layover, read = chat.layover, runs.messages_of
    layover.use(agent_with(which, ask_user, serve_chat=True))
    steps = call("which", is_sure=opens == "with the next step"), call("ask_user", question="Which?")
    response = chat.post(user(layover.model.script(*steps)))
    layover.worker.perform(*layover.wake_ups.popleft())  # which parks the turn on the handler
    monkeypatch.setattr(runs, "messages_of", read_then_work)

    first = Reader().read(events_in(response))

    [interrupt] = first.events[-1]["outcome"]["interrupts"]
    assert interrupt.get("toolCallId") == list(first.messages)[-1]
    assert chat.run().outcome["interrupts"] == [interrupt]


@pytest.mark.no_runtime
@pytest.mark.postgres
@pytest.mark.parametrize(("keys", "turns"), [("aa", 1), ("ab", 2)])
def test_runs_that_open_a_thread_at_once_share_it(chat, keys, turns):
    def post(key):
        (response := chat.post(user("Go.", key))).close()
        return response.status_code

    assert race(lambda: post(keys[0]), lambda: post(keys[1]), before=add_session) == (200, 200)
    assert (Session.objects.count(), Turn.objects.count()) == (1, turns)


@pytest.mark.no_runtime
def test_old_messages_start_nothing_once_their_session_is_gone(chat):
    answered = [user("Pay."), {"id": "2", "role": "assistant", "content": "Paid."}]

    assert chat.run(*answered).said == chat.run(user("Pay.", f"{uuid.uuid4()}:prompt")).said == []
    assert Session.objects.count() == 0


def test_an_earlier_turns_failure_goes_with_its_prompt(layover, chat):
    chat.post(user(layover.model.script(Fail(400, "the-instructions")))).close()

    for reader in (chat.say("Fine."), chat.run()):
        assert reader.events[1]["messages"][0]["metadata"] == {"error": "The turn failed."}
        assert reader.outcome == {"type": "success"}


def test_questions_and_the_owners_approvals_are_interrupts(layover, chat, shop):
    task = layover.model.script(call("ask_user", question="Which?", choices=["Red", "Blue"]), lambda r: r.results[-1])
    steps = [call("close", ticket=1), call("close", ticket=2), call("refund", cents=5), call("scout", message=task)]
    first = chat.say(steps, "All done.")
    one, two, question = sorted(first.outcome["interrupts"], key=lambda each: str(each.get("metadata", "~")))

    assert (one["reason"], first.messages[one["toolCallId"]]) == ("tool_call", ("close", '{"ticket": 1}'))
    assert (question["message"], question["responseSchema"]["enum"]) == ("Which?", ["Red", "Blue"])
    assert chat.run().outcome == first.outcome

    resume = [
        answer(one, {"approved": True}),
        answer(two, {"approved": False, "reason": "No."}),
        answer(question, "red"),
    ]
    for _ in range(2):
        waiting = chat.run(resume=resume, until=lambda reader: reader.waiting).waiting
    assert [(each["name"], each["approver"]) for each in waiting] == [("refund", "staff")]
    assert chat.post(resume=[answer(waiting[0], {"approved": True})]).status_code == 400

    engine.approve(waiting[0]["id"])
    results = [text for role, text in chat.run().said if role == "tool"]
    assert results == ["Closed 1.", "The call did not succeed.", "The tool ran.", "The tool ran."]
    assert layover.model.requests[-1].results[2:] == ["<refunded 5>", "Red"]
    assert Call.objects.get(pk=one["id"]).terminal_event.actor == chat.person.username


def test_an_answer_that_the_user_did_not_give_is_marked(chat):
    steps = [call("ask_user", question="Which?"), call("ask_user", question="When?")]
    first, second = sorted(chat.say(steps).outcome["interrupts"], key=lambda each: each["message"], reverse=True)

    engine.answer(second["id"], "Today", actor="staff")
    chat.run(resume=[answer(first, "Red")])
    chat.say("Again.")

    [snapshot] = [event for event in chat.run().events if event["type"] == "MESSAGES_SNAPSHOT"]
    results = {each["content"]: each["metadata"] for each in snapshot["messages"] if each["role"] == "tool"}
    assert results == {"Red": {"ok": True}, "Today": {"ok": True, "byOther": True}}


def test_a_resume_with_any_fault_changes_nothing(join):
    ana, ben = join(), join()
    steps = [call("close", ticket=1), call("ask_user", question="Which?", choices=["Red"])]
    approval, question = sorted(ana.say(steps).outcome["interrupts"], key=lambda each: each["reason"], reverse=True)
    ben.say("Hi.")
    yes = answer(approval, {"approved": True})

    for chat, resume, field in [
        (ben, [yes], "resume.0.interruptId"),
        (ana, [yes, answer({"id": "nonsense"}, "Red")], "resume.1.interruptId"),
        (ana, [yes, answer(question, "Green")], "resume.1.payload"),
        (ana, [yes, answer(question, {"answer": "Red"})], "resume.1.payload"),
        (ana, [yes, answer(approval, {"approved": False})], "resume"),
        (ana, [answer(approval, "yes")], "resume.0.payload"),
        (ana, [answer(approval, {"approved": True, "editedArgs": {}})], "resume.0.payload"),
    ]:
        response = chat.post(resume=resume)
        assert (response.status_code, response.json()["error"].partition(":")[0]) == (400, field)
    assert Call.objects.open().count() == 2

    ana.run(resume=[{"interruptId": each["id"], "status": "cancelled"} for each in (approval, question)])
    assert "chose not to answer" in str(ana.layover.model.requests[-1].results)


def test_the_front_end_answers_its_own_tools(layover, chat, shop):
    declared = [LOCATE, {**LOCATE, "name": "look"}, {**LOCATE, "name": "not_allowed"}]
    first = chat.say([call("locate"), call("look", value="a"), call("build")], "Near you.", tools=declared)
    uses = {name: key for key, (name, _) in first.messages.items()}

    assert first.outcome == {"type": "success", "pendingToolCallIds": [uses["locate"]]}
    assert (shop.ran[0], "not_allowed" in str(layover.model.requests[-1].body)) == ("a", False)

    unload(layover)
    results = [
        {"id": name, "role": "tool", "toolCallId": uses[name], "content": "Oslo"} for name in ("locate", "build")
    ]
    second = chat.run(*results, until=lambda reader: reader.waiting)
    assert [each["name"] for each in second.waiting] == ["build"]
    assert second.messages[f"{uses['locate']}:result"] == ("tool", "Oslo")


def test_a_new_message_does_not_wait_for_a_tool_that_the_front_end_passed_over(layover, chat):
    chat.say(call("locate"), "I cannot tell.", tools=[LOCATE])

    said = chat.say("Next.").said

    assert [text for role, text in said if role == "assistant"] == ["I cannot tell.", "Next."]
    assert "Where the user is." not in str(layover.model.requests[-1].body)


@pytest.mark.no_runtime
def test_a_message_may_have_files(chat):
    source = {"type": "data", "value": base64.b64encode(b"notes").decode(), "mimeType": "text/plain"}
    parts = [
        {"type": "text", "text": "Read."},
        {"type": "document", "source": source, "metadata": {"filename": "a.txt"}},
    ]

    chat.post(user(parts)).close()

    assert [(turn.prompt, turn.attachments.get().name) for turn in Turn.objects.all()] == [("Read.", "a.txt")]


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"threadId": None}, "threadId"),
        ({"threadId": "t" * 300}, "threadId"),
        ({"runId": ""}, "runId"),
        ({"messages": "Hi."}, "messages"),
        ({"messages": [{"role": "user", "content": "Hi."}]}, "messages.0"),
        ({"messages": [{"id": "1", "role": "king", "content": "Hi."}]}, "messages.0"),
        ({"messages": [user(" ")]}, "messages.0.content"),
        ({"messages": [user([{"type": "image", "source": {"type": "url", "value": "/a"}}])]}, "messages.0.content.0"),
        ({"tools": [{**LOCATE, "parameters": 1}]}, "tools.0.parameters"),
        ({"tools": [{**LOCATE, "parameters": {"type": "string"}}]}, "tools.0.parameters"),
        ({"tools": [{**LOCATE, "parameters": {"properties": {"a": {"type": "nope"}}}}]}, "tools.0.parameters"),
        ({"tools": [{**LOCATE, "description": "." * 200_000}]}, "tools"),
        ({"resume": [{"interruptId": "1", "status": "maybe"}]}, "resume.0.status"),
    ],
)
def test_malformed_input_is_refused_with_its_field(chat, body, field):
    response = chat.api.post(ROUTE, {"threadId": "t", "runId": "r", "messages": [user("Hi.")], **body})

    assert (response.status_code, response.json()["error"][: len(field)], Session.objects.count()) == (400, field, 0)


@pytest.mark.no_runtime
def test_who_may_chat(layover, chat, client):
    def status():
        (response := chat.post(user("Hi."), thread=uuid.uuid4().hex)).close()
        return response.status_code

    assert client.post(ROUTE, {}, "application/json").status_code == 401
    layover.use(agent_with(serve_owners=True))
    assert status() == 404
    layover.use(agent_with(serve_chat=True, serve_owners=lambda person: False))
    assert status() == 403
    layover.use(agent_with(serve_chat=True, serve_owners=lambda person: {"tenant": "acme"}))
    assert (status(), Session.objects.get().metadata) == (200, {"tenant": "acme"})


@pytest.mark.no_runtime
def test_a_cookie_needs_the_csrf_token(chat, configure):
    configure(API_AUTHENTICATION=["rest_framework.authentication.SessionAuthentication"])
    (browser := Client(enforce_csrf_checks=True)).force_login(chat.person)
    browser.cookies["csrftoken"] = token = "a" * 32
    body = {"threadId": "t", "runId": "r", "messages": [user("Hi.")]}

    assert (browser.post(ROUTE, body, "application/json").status_code, Session.objects.count()) == (403, 0)
    (response := browser.post(ROUTE, body, "application/json", headers={"X-CSRFToken": token})).close()
    assert (response.status_code, Session.objects.count()) == (200, 1)


@pytest.mark.no_runtime
def test_a_run_past_the_cap_on_streams_starts_nothing(chat, configure):
    configure(WSGI_STREAMS=0)

    assert (chat.post(user("Hi.")).status_code, Session.objects.count()) == (503, 0)
