"""Why a reply ended decides what becomes of it."""

from dataclasses import replace

import pytest

from sdk_bridge.testing import Stop, call, in_order
from sessions_app import engine
from sessions_app.agents import tool
from sessions_app.models import Turn
from tests.support.models import chunk, raw_provider, streamed
from tests.support.shop import agent_with, skip_back_off, unload


@pytest.fixture
def cancelled():
    return []


@pytest.fixture
def clerk(declare, cancelled):
    @tool
    def cancel_orders(status: str = "all") -> str:
        cancelled.append(status)
        return "Cancelled."

    return declare(agent_with(cancel_orders))


@pytest.mark.every_wire
def test_an_answer_in_pieces_is_joined_and_each_piece_is_counted(layover, clerk, start):
    turn = start(clerk, Stop("length", "FIRST HALF, "), "second half.")

    assert (turn.state, turn.output) == ("completed", "FIRST HALF, second half.")
    billed = sum(len(request.text) // 4 + 1 for request in layover.model.requests)
    assert Turn.objects.get().usage.input_tokens == billed


@pytest.mark.every_wire
def test_an_answer_whose_last_piece_is_cut_too_says_so(clerk, start):
    turn = start(clerk, *(Stop("length", word) for word in ("one ", "two ", "three")))

    assert (turn.state, turn.output) == ("failed", "one two three")
    assert "cut the reply off at the output limit 3 times" in turn.error


@pytest.mark.every_wire
@pytest.mark.parametrize("reason", ["length", "content_filter", "refusal", "disconnect"])
def test_no_handler_runs_for_a_call_that_the_model_did_not_finish(layover, clerk, start, cancelled, wire, reason):
    cut = Stop(reason, [call("cancel_orders", status="lost"), call("cancel_orders", status="late")])
    if reason == "refusal" and wire != "anthropic":
        cut = Stop(reason, "No.")  # on these wires a refusal is text alone

    turn = start(clerk, *[cut] * 3)

    assert (turn.state, turn.calls.count(), cancelled) == ("running" if reason == "disconnect" else "failed", 0, [])


@pytest.mark.every_wire
@pytest.mark.parametrize("reason", ["length", "disconnect"])
def test_a_call_that_was_cut_off_is_made_again_and_runs_once(layover, clerk, start, cancelled, reason):
    whole = call("cancel_orders", status="late")
    replies = in_order(Stop(reason, whole), whole, "Done.")

    turn = start(clerk, *[replies] * 3)
    skip_back_off(layover)

    assert (layover.resume(turn).output, cancelled, layover.model.refusals) == ("Done.", ["late"], [])


@pytest.mark.parametrize("arguments", ['{"status": "la', "[]", "null", "status=late"])
def test_arguments_that_are_no_json_object_run_nothing_whatever_the_provider_says(
    layover, clerk, declare, cancelled, arguments
):
    made = {"index": 0, "id": "call_1", "function": {"name": "cancel_orders", "arguments": arguments}}
    with raw_provider(streamed(chunk("tool_calls", tool_calls=[made]))) as provider:
        turn = layover.resume(engine.start_session(declare(clerk, base_url=provider.url), "Go.").turns.get())

    assert (turn.state, cancelled, len(provider.bodies)) == ("failed", [], 3)
    assert "not valid JSON" in turn.error


@pytest.mark.every_wire
def test_a_filtered_reply_fails_the_turn_with_its_cause_and_the_text_so_far(layover, clerk, start, wire):
    turn = start(clerk, Stop("content_filter", "The refund is"))

    assert (turn.state, turn.output) == ("failed", "The refund is")
    assert ("the model refused" if wire == "anthropic" else "content filter") in turn.error
    assert layover.run(turn.session, "Fine.").output == "Fine."


@pytest.mark.every_wire
def test_a_refusal_fails_the_turn_with_the_models_words(clerk, start):
    turn = start(clerk, Stop("refusal", "I cannot help with that."))

    assert (turn.state, "the model refused" in turn.error) == ("failed", True)
    assert "I cannot help with that." in f"{turn.error} {turn.output}"


@pytest.mark.every_wire
@pytest.mark.parametrize("answer", ["", " \n"])
@pytest.mark.parametrize("restored", [False, True])
def test_an_empty_reply_completes_the_turn_and_the_session_goes_on(layover, clerk, start, answer, restored):
    turn = start(clerk, call("cancel_orders"), answer, answer)  # a model that has only thought is asked once more
    assert (turn.state, turn.output.strip()) == ("completed", "")
    if restored:
        unload(layover)

    assert (layover.run(turn.session, "Still here.").output, layover.model.refusals) == ("Still here.", [])


@pytest.mark.every_wire
def test_calls_with_no_id_get_one_each_and_run_once(layover, clerk, start, cancelled):
    layover.model.strict = False  # it cannot tell whose signature is whose without ids

    turn = start(clerk, [replace(call("cancel_orders", status=status), id="") for status in ("late", "lost")])

    assert (turn.state, sorted(cancelled), len(layover.model.requests)) == ("completed", ["late", "lost"], 2)
    *_, reply, first, second = layover.model.requests[-1].parsed
    assert reply.call_ids == first.call_ids + second.call_ids
    assert len(set(filter(None, reply.call_ids))) == 2


@pytest.mark.every_wire
@pytest.mark.parametrize("text", ["naïve 🙂 \u2028 data: [DONE]\n\n", "  padded  ", "a\0b", "y <think>x</think>"])
def test_an_answer_is_stored_as_the_model_wrote_it(clerk, start, text):
    assert start(clerk, text).output == text


def test_without_the_gateway_too_only_a_finished_reply_counts(
    layover, without_gateway, declare, clerk, start, cancelled
):
    agent = declare(clerk, "gpt-4.1")

    joined = start(agent, Stop("length", "<think>Hm.</think>FIRST HALF, "), "second half.")
    assert (joined.state, joined.output) == ("completed", "FIRST HALF, second half.")
    for reason, steps in [
        ("length", [Stop("length", "On, ")] * 3),
        ("length", [Stop("length", call("cancel_orders", status="late"))]),
        ("content_filter", [Stop("content_filter", "The refund is")]),
    ]:
        turn = start(agent, *steps)
        assert (turn.state, f"for the reason “{reason}”" in turn.error, cancelled) == ("failed", True, [])
    assert layover.run(turn.session, "Fine.").output == "Fine."
    typed = declare(replace(clerk, output_type=int), "gpt-4.1")
    assert start(typed, Stop("length", "12"), "120", "120").output == 120
