import pytest

from sdk_bridge.testing import call
from sdk_bridge.testing.script import ToolCall
from sessions_app import engine
from sessions_app.agents import ask_user
from tests.support import clis
from tests.support.shop import agent_with, unload


def told(session):
    return [
        (each.role, each.text) if not each.tool else (each.tool.name, each.tool.ok, each.tool.output)
        for each in session.messages()
    ]


@pytest.mark.parametrize("version", clis.EVERY, indirect=True)
def test_the_transcript_is_the_same_on_every_cli(layover, shop):
    steps = (
        [call("look", value="a"), call("refund", cents=1), call("refund", cents=2), call("look")],
        call("made_up"),
        "Done.",
    )
    turn = layover.run(shop.agent, *steps, prompt="Go.")
    before = turn.session.messages()
    assert [each.tool.ok for each in before[1:]] == [True, None, None, False]

    approvals = {each.arguments["cents"]: each for each in turn.calls.filter(kind="permission")}
    engine.approve(approvals[1], arguments={"cents": 5})
    engine.deny(approvals[2], "Too much.")
    layover.work()
    engine.send_prompt(turn.session, "Again.")

    assert [each[:2] for each in told(turn.session)] == [
        ("user", "Go."),
        *[("look", True), ("refund", True), ("refund", False), ("look", False), ("made_up", False)],
        ("assistant", "Done."),
        ("user", "Again."),
    ]
    after = turn.session.messages()
    assert [each.id for each in after[:5]] == [each.id for each in before]
    assert [(each.tool.arguments, each.tool.output) for each in after[2:4]] == [
        ({"cents": 5}, "<refunded 5>"),
        ({"cents": 2}, "Too much."),
    ]
    assert turn.session.state == "queued"


def test_calls_that_reuse_an_id_waits_and_commands_each_have_their_own_result(layover, shop):
    agent = agent_with(*shop.agent.tools, ask_user, builtin_tools=["bash"])
    same = [ToolCall("look", {"value": value}, "same") for value in "ab"]
    turn = layover.run(
        agent,
        *same,
        call("ask_user", question="Which?"),
        call("bash", command="echo hi", description="-"),
        call("refund", cents=1),
        prompt="Go.",
    )
    assert turn.session.messages()[-1].tool.call_id == turn.calls.get(kind="question").id
    layover.answer(turn, "That.")
    unload(layover)
    engine.approve(turn.calls.last())
    layover.work()
    engine.cancel(turn.session)

    *first, command, last = told(turn.session)
    assert first[1:] == [("look", True, "<a>"), ("look", True, "<b>"), ("ask_user", True, "That.")]
    assert (command[:2], command[2].startswith("hi\n"), last) == (("bash", True), True, ("refund", False, None))


def test_two_commands_with_one_id_keep_their_own_outcomes(layover, shop):
    turn = layover.run(
        shop.agent, *(ToolCall("bash", {"command": f"echo {word}", "description": "-"}, "same") for word in "ab")
    )
    engine.approve(turn.calls.get())
    engine.deny(layover.resume(turn).calls.last(), "No.")
    layover.work()

    tools = [each.tool for each in turn.session.messages() if each.tool]
    assert [(each.ok, each.output[:2]) for each in tools] == [(True, "a\n"), (False, "No")]
    assert [each.call_id for each in tools] == [each.id for each in turn.calls.all()]


def test_the_route_gives_whole_turns_in_pages(layover, shop, api, django_assert_num_queries):
    session = shop.agent
    for number in "123":
        session = layover.run(session, call("look", value=number), f"A{number}", prompt=f"Q{number}").session
    address = f"/api/v1/sessions/{session.id}/messages"

    first = api.get(address, {"limit": 2}).json()
    second = api.get(address, {"limit": 2, "cursor": first["next_cursor"]}).json()

    assert [[each["text"] for each in page["results"]] for page in (first, second)] == [
        ["Q1", "", "A1", "Q2", "", "A2"],
        ["Q3", "", "A3"],
    ]
    used = {
        "name": "look",
        "arguments": {"value": "3"},
        "call": str(session.calls.get(turn__number=3).id),
        "ok": True,
        "output": "<3>",
    }
    assert (second["results"][1]["tool"], second["next_cursor"]) == (used, None)
    with django_assert_num_queries(4):
        session.messages()
