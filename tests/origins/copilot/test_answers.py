"""A turn's output is its answer, and only that."""

import pytest

from sdk_bridge.testing import Comment, Think, Typing, call, in_order
from sessions_app import engine
from tests.support.console import CONSOLE, words
from tests.support.models import chunk, raw_provider, streamed
from tests.support.shop import agent_with, unload

from .test_output_type import Triage

ANSWER = '{"team": "billing"}'


def transcript(turn):
    return [(each.role, each.text) for each in turn.session.messages()][1:]


@pytest.mark.parametrize("wire", ["responses"])
@pytest.mark.parametrize("alone", [False, True], ids=["in one reply", "in a reply of its own"])
def test_commentary_is_kept_as_a_remark_and_a_typed_answer_is_taken(layover, declare, start, admin_client, alone):
    steps = [Comment("I will sort it."), ANSWER] if alone else [Comment("I will sort it.", ANSWER)]
    layover.model.default = reply = in_order(*steps)

    turn = start(declare(agent_with(output_type=Triage)), reply, reply)

    assert (turn.parsed, len(layover.model.requests)) == (Triage(team="billing"), len(steps))
    assert layover.model.requests[0].body["text"]["format"]["strict"]
    assert transcript(turn) == [("assistant", "I will sort it."), ("assistant", '{"team": "billing", "count": 1}')]
    assert "Model I will sort it. Answer" in words(admin_client.get(f"{CONSOLE}session/{turn.session_id}/change/"))
    unload(layover)
    layover.resume(engine.send_prompt(turn.session, "Again."))
    assert [item.get("phase") for item in layover.model.requests[-1].body["input"]].count("commentary") == 1


@pytest.mark.every_wire
def test_thoughts_are_for_staff_on_the_page_and_in_no_answer(layover, shop, declare, start, admin_client):
    first = Think("Natively <b>so</b>.", ["<think>Look first.</think>I will look.", call("look", value="a")])

    turn = start(declare(shop.agent), first, "<think>It is {here}.</think>\n\nFound.")

    assert (turn.output, transcript(turn)[0]) == ("Found.", ("assistant", "I will look."))
    page = words(admin_client.get(f"{CONSOLE}session/{turn.session_id}/change/"))
    assert "reasoning Natively <b>so</b>. Look first. Model I will look." in page
    assert "It is {here}. Answer Found." in page


def test_a_typed_answer_after_thoughts_is_taken_at_the_first_try(layover):
    turn = layover.run(agent_with(output_type=Triage), Typing(0, f'<think>Not {{"team": "shipping"}}.</think>{ANSWER}'))

    assert (turn.parsed, len(layover.model.requests)) == (Triage(team="billing"), 1)


def test_a_malformed_call_is_made_again_and_a_recitation_fails_the_turn(layover, shop, declare, start):
    made = {"index": 0, "id": "call_1", "function": {"name": "look", "arguments": '{"value": "a"}'}}
    replies = [
        chunk("function_call_filter: MALFORMED_FUNCTION_CALL"),
        chunk("tool_calls", tool_calls=[made]),
        chunk("content_filter: RECITATION", content="It was the best of"),
    ]
    with raw_provider(*map(streamed, replies)) as provider:
        turn = start(declare(shop.agent, base_url=provider.url))

    assert (shop.ran, turn.state, turn.output) == (["a"], "failed", "It was the best of")
    assert "content filter (content_filter: RECITATION)" in turn.error
