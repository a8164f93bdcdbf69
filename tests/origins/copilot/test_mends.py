"""Sessions go on past their provider's refusals, and the console says how."""

from dataclasses import replace

import pytest

from sdk_bridge.testing import Fail, Think, call
from sessions_app import engine
from sessions_app.agents import Attachment, MCPServer, tool
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.management.agent_trial import DiagnosisFailed, try_agent
from tests.support.book import TASK, Reader
from tests.support.console import CONSOLE, words
from tests.support.faulty_mcp_server import tool as mcp_tool
from tests.support.files import PDF, png
from tests.support.shop import agent_with, unload

CLAUDE = {"model": "claude-sonnet-5-5", "type": "anthropic"}


def page_of(admin_client, turn):
    return words(admin_client.get(f"{CONSOLE}session/{turn.session_id}/change/"))


def test_a_session_goes_on_when_its_instructions_are_edited_while_bound_thinking_waits(
    layover, shop, declare, start, admin_client
):
    turn = start(declare(shop.agent, **CLAUDE), Think("Ask.", call("refund", cents=1)), Think("Paid.", "Refunded."))
    declare(replace(shop.agent, instructions="Be brief."), **CLAUDE)

    engine.approve(turn.calls.get())

    assert (layover.resume(turn).output, shop.ran) == ("Refunded.", [1])
    unload(layover)
    assert (layover.run(turn.session, "Still here.").output, len(layover.model.refusals)) == ("Still here.", 1)
    replies = [each for each in layover.model.requests[-1].parsed if each.role == "assistant"]
    assert [each.reasoning for each in replies] == ["", "Paid."]
    assert "Mended The model no longer gets its reasoning for an earlier reply. The" in page_of(admin_client, turn)


def test_bound_thinking_outlasts_compactions(layover, declare, start):
    layover.model.default = reader = Reader(pages=10)

    turn = start(declare(reader.agent, max_prompt_tokens=6000, **CLAUDE), *[reader] * 12, prompt=TASK)

    assert (turn.output, reader.ran) == ("Read it all.", list(range(1, 11)))
    assert len(layover.model.refusals) == reader.summaries >= 2


def test_one_picture_that_is_too_large_costs_only_itself(layover, admin_client):
    def answer(request):
        return Fail(400, "image exceeds 5 MB maximum") if png(2) in request.files else "Seen."

    sent = [Attachment("terms.pdf", PDF), Attachment("large.png", png(2))]
    turn = layover.run(agent_with(), answer, attachments=sent)
    unload(layover)
    layover.run(turn.session, answer, attachments=[Attachment("small.png", png(1))])

    assert [each.files for each in layover.model.requests] == [[PDF, png(2)], [PDF], [PDF, png(1)]]
    assert [bool(each.left_out) for each in turn.attachments.all()] == [False, True]
    assert 'not get the picture "large.png". The provider had answered HTTP 400: image' in page_of(admin_client, turn)


def test_a_session_goes_on_after_a_result_that_the_content_filter_refuses(layover, shop):
    def answer(request):
        return Fail(400, "Filtered", "content_filter") if "<vile>" in request.text else "Fine."

    turn = layover.run(shop.agent, call("look", value="vile"), answer)

    assert (turn.state, layover.run(turn.session, answer).output) == ("failed", "Fine.")


def test_a_tool_with_a_name_that_claude_refuses_works_and_the_overview_says_so(
    layover, declare, start, far, admin_client
):
    far.tools.append(mcp_tool("search", {"type": "object", "properties": {"$filter": {"type": "string"}}}))
    assert "Tools of shop" not in words(admin_client.get(CONSOLE))

    agent = declare(agent_with(far.declared()), **CLAUDE)
    turn = start(agent, Think("Hm.", [call("x_search", _filter="late"), call("x_pay")]), "Found.")
    unload(layover)
    layover.run(turn.session)

    assert [each.get("arguments") for each in far.sent("tools/call")] == [{"$filter": "late"}, {}]
    assert (turn.output, layover.model.refusals) == ("Found.", [])
    overview = words(admin_client.get(CONSOLE))
    assert ("Tools of shop are mended" in overview, "`$filter` as `_filter`" in overview) == (True, True)
    assert page_of(admin_client, turn).count("`$filter` as `_filter`") == 1


def test_the_doctor_counts_an_mcp_servers_tools(layover, declare, far):
    far.tools = [mcp_tool(f"t{number:03}") for number in range(128)]
    agent = declare(agent_with(far.declared()), "gpt-4.1")
    layover.model.default = lambda request: "OK" if request.results else call("layover_check")
    assert try_agent(agent).endswith("takes 128 tools, and goes on after a tool call and a restore")
    assert "layover_check" in layover.model.requests[-1].tools

    with pytest.raises(DiagnosisFailed, match=r"does not get 1 tool\. Only 128 of the 129 tools.*: x_t127\."):
        try_agent(declare(replace(agent, builtin_tools=["view"]), "gpt-4.1"))


def many_tools(count):
    def numbered(number):
        def handler() -> int:
            return number

        handler.__name__ = f"t{count - number}"  # so that their order is not the alphabet's
        return tool(handler)

    return [numbered(number) for number in range(count)]


def test_an_agent_with_too_many_tools_works_and_is_told_by_check_doctor_and_the_overview(
    layover, declare, start, admin_client
):
    agent = declare(agent_with(*many_tools(140), builtin_tools=["view"]), "gpt-4.1")

    turn = start(agent, call("t140"), "Done.")

    assert (turn.calls.get().result.output, turn.output, layover.model.refusals) == (0, "Done.", [])
    assert layover.model.requests[0].tools.keys() == {"view", *(f"t{number}" for number in range(14, 141))}
    assert "Tools of shop are left out" in words(admin_client.get(CONSOLE))
    [warning] = (each for each in check_configuration() if each.id == "layover.W013")
    assert warning.msg == "It has 141 tools, and its provider takes 128, so the last 13 are left out."
    with pytest.raises(DiagnosisFailed, match=r"does not get 13 tools.*t13, t12.*wire_api"):
        try_agent(agent)


@pytest.mark.parametrize(
    ("count", "model", "is_told"), [(129, "gpt-4.1", True), (128, "gpt-4.1", False), (129, "gpt-5.6", False)]
)
def test_check_counts_the_tools_that_an_mcp_server_is_declared_with(declare, count, model, is_told):
    declare(agent_with(MCPServer("crm", command=["crm"], tools=[f"t{number}" for number in range(count)])), model)

    assert ("layover.W013" in [each.id for each in check_configuration()]) is is_told
