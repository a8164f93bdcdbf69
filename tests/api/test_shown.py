"""What an owner sees of tools and sub-agents, on every route and stream."""

import uuid

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Ask, Attachment, RemoteAgent, tool
from sessions_app.engine.calls.policy import Policy
from sessions_app.engine.pubsub.mailboxes import DraftPiece
from sessions_app.engine.streams.follower import Follower
from sessions_app.engine.streams.runs import Run
from sessions_app.models import Call, Session, StoredAttachment, Turn
from tests.support.ag_ui import Reader, events_in, user
from tests.support.rows import child_turn, user_with
from tests.support.shop import agent_with, past, sub_agent


@pytest.fixture
def ana(layover):
    return user_with(staff=False)


def scoring(name, **options):
    @tool(name=name, **options)
    def score(word: str) -> dict:
        return {"score": f"{word}-result", "file": Attachment(f"{word}-name.txt", f"{word}-content".encode())}

    return score


def everything_for(client):
    """The text of every answer that the REST API gives this client. All turns have ended."""
    routes = ["sessions", "calls"]
    routes += [f"sessions/{each.pk}{end}" for each in Session.objects.all() for end in ("", "/messages", "/events")]
    routes += [f"calls/{each.pk}" for each in Call.objects.all()]
    routes += [f"turns/{each.pk}/stream" for each in Turn.objects.all()]
    routes += [f"attachments/{each.pk}" for each in StoredAttachment.objects.all()]
    return "".join(client.get(f"/api/v1/{route}").getvalue().decode() for route in routes)


def chat(layover, client, *messages):
    response = client.post("/agents/shop/ag-ui", {"threadId": "t", "runId": uuid.uuid4().hex, "messages": messages})
    layover.work()
    return response.getvalue().decode()


@pytest.mark.parametrize("is_shown", [False, True])
def test_an_owner_sees_that_a_tool_or_a_sub_agent_ran_and_more_only_if_it_is_shown(layover, api, api_as, ana, is_shown):
    checker = sub_agent("checker", scoring("fraud_score"), shown=is_shown)
    task = layover.model.script(
        ["childs-aside", call("fraud_score", word="inner")], "childs-answer", prompt="childs-brief"
    )
    layover.use(agent_with(scoring("lookup", shown=is_shown), checker, serve_chat=True))
    prompt = layover.model.script([call("lookup", word="outer"), call("checker", message=task)], "All is well.")
    hers = api_as(ana)

    live = chat(layover, hers, user(prompt))
    snapshot = chat(layover, hers, user(layover.model.script("Goodbye.")))
    over_rest, staffs = everything_for(hers), everything_for(api)

    of_tool, of_child = ['"outer', "outer-result", "outer-name", "outer-content"], ["childs-brief", "childs-answer"]
    never = ['"inner', "inner-result", "inner-name", "inner-content"]
    words = [*of_tool, *of_child, "childs-aside", *never]
    assert [word for word in words if word in staffs] == words
    assert [word for word in words if word in over_rest] == (words[: -len(never)] if is_shown else [])
    for stream in (live, snapshot):
        assert [word for word in words if word in stream] == ([*of_tool[:3], *of_child] if is_shown else [])
        assert all(word in stream for word in ("lookup", "checker", "All is well."))
    assert all(name in over_rest for name in ("lookup", "checker", "fraud_score"))


def test_a_hidden_tool_has_a_shape_that_clients_can_read(layover, api_as, ana):
    turn = layover.run(agent_with(scoring("lookup")), call("lookup", word="outer"), "Fine.", owner=ana)
    hers = api_as(ana)

    stream = Reader().read(events_in(hers.get(f"/api/v1/turns/{turn.pk}/stream")))
    message = hers.get(f"/api/v1/sessions/{turn.session_id}/messages").json()["results"][1]

    assert stream.said[1:3] == [("lookup", "{}"), ("tool", "The tool ran.")]
    assert message["tool"] == {
        "name": "lookup",
        "arguments": None,
        "call": str(turn.calls.get().pk),
        "ok": True,
        "output": None,
    }


def test_she_sees_what_she_decides_or_answers_and_not_what_staff_decide(layover, api_as, ana):
    @tool
    def confirm(word: str) -> Ask:
        return Ask("the-question")

    tools = scoring("close", needs_approval=True, approver="owner"), scoring("refund", needs_approval=True), confirm
    steps = [call("close", word="hers"), call("refund", word="staffs"), call("confirm", word="unasked")]
    turn, hers = layover.run(agent_with(*tools), steps, "Done.", owner=ana), api_as(ana)
    waiting = hers.get("/api/v1/calls?state=pending").text

    engine.approve(turn.calls.get(name="close"))
    engine.approve(turn.calls.get(name="refund"), arguments={"word": "changed"})
    layover.answer(turn, "the-answer")

    words = ["hers", "the-question", "hers-result", "hers-content", "the-answer", "staffs", "changed", "unasked"]
    assert [word for word in words if word in waiting] == words[:2]
    assert [word for word in words if word in everything_for(hers)] == words[:5]


@pytest.mark.no_runtime
def test_an_owner_cannot_skip_a_sub_agent_by_cancelling_it(api, api_as, ana):
    child = child_turn().session
    Session.objects.update(owner=ana)

    assert api_as(ana).post(f"/api/v1/sessions/{child.pk}/cancel").status_code == 403
    assert len(api.post(f"/api/v1/sessions/{child.pk}/cancel").json()["cancelled"]) == 1


def test_a_built_in_tool_is_never_shown(layover, api_as, ana):
    agent = agent_with(builtin_tools=["bash"], approval_rule=lambda request: True)
    layover.run(agent, call("bash", command="echo the-$((6*7))", description="Echo."), "Done.", owner=ana)

    assert "the-42" in layover.model.requests[-1].results[0]
    assert ("bash" in (hers := everything_for(api_as(ana))), "the-" in hers) == (True, False)


@pytest.mark.no_runtime
@pytest.mark.parametrize("is_shown", [False, True])
def test_a_hidden_sub_agents_draft_is_not_streamed(layover, is_shown):
    turn = child_turn(state="running")
    Session.objects.filter(pk=turn.session_id).update(lease_until=past())
    Call.objects.update(tool_shown=is_shown)
    follower = Follower(Run.of_turn(turn, as_owner=True))
    follower.read_rows()

    assert (
        bool(
            follower.add_pieces(
                [
                    DraftPiece(str(turn.session_id), turn.session.fence, "m", 0, "A draft."),
                ]
            )
        )
        == is_shown
    )


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_remote_agent_takes_the_option(is_shown):
    [described] = RemoteAgent("scout", description="", url="https://agents.example", shown=is_shown).describe()

    assert Policy.of_tool(described).tool_shown == is_shown
