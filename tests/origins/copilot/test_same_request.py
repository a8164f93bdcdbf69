"""Waiting changes nothing that the provider sees."""

import json
import re
from dataclasses import replace

import pytest

from sdk_bridge.testing import Fail, Stop, Think, call, in_order
from sessions_app import engine
from sessions_app.agents import tool
from tests.support.events import raw_events
from tests.support.models import chunk, raw_provider, streamed
from tests.support.shop import agent_with, skip_back_off, unload

ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,32}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)")


@tool
def fail(why: str) -> str:
    raise LookupError(why)


@tool
def nothing() -> None:
    pass


def without_ids_and_times(requests):
    """Each id becomes its number in order of appearance, so one that is swapped for another still shows."""
    numbers = {}
    text = TIME.sub("TIME", json.dumps([request.body for request in requests]))
    text = re.sub(r"shellId: \d+", "shellId", text)
    return json.loads(ID.sub(lambda found: str(numbers.setdefault(found[0], len(numbers))), text))


def decide_all(layover, turn):
    while approval := turn.calls.open().first():
        if "deny" in json.dumps(approval.arguments):
            engine.deny(approval, "Not this one.")
        else:
            engine.approve(approval)
        layover.work()
    return layover.resume(turn)


def restores(session):
    return len(raw_events(session, "session.resume"))


@pytest.mark.every_wire
def test_a_session_that_is_restored_at_every_step_sends_what_a_loaded_one_does(
    layover, shop, declare, start, always_restore
):
    agent = declare(replace(shop.agent, tools=[*shop.agent.tools, fail, nothing]))
    steps = [
        Think("Two at once.", [call("look", value="é \0 \u2028"), call("charge", value="b")]),
        Think("This needs a person.", call("refund", cents=1200)),
        Think(
            "These go wrong.", [call("fail", why="no such order"), call("look"), call("no_such_tool"), call("nothing")]
        ),
        Think("Commands.", [call("bash", command=f"echo {word}", description="-") for word in ("allow", "deny")]),
        Think("A file that is not there.", call("view", path="no/such/file")),
        Think("A file that is outside the folder.", call("view", path="/no/such/file")),
        Think("All done.", "It is refunded."),
    ]

    def play():
        layover.model.requests.clear()
        turn = decide_all(layover, start(agent, *steps, prompt="Refund order 7."))
        assert turn.output == "It is refunded."
        assert layover.run(turn.session, Think("Polite.", "You are welcome."), prompt="Thanks.").state == "completed"
        return turn.session, list(layover.model.requests)

    kept, loaded_requests = play()
    always_restore()
    moved, restored_requests = play()

    assert (restores(kept), restores(moved) >= len(steps), layover.model.refusals) == (0, True, [])
    assert without_ids_and_times(restored_requests) == without_ids_and_times(loaded_requests)
    replies = [message for message in restored_requests[-1].parsed if message.role == "assistant"]
    assert [(each.reasoning, bool(each.signature)) for each in replies] == [(step.reasoning, True) for step in steps]
    assert "__copilot" not in json.dumps([request.body for request in restored_requests])
    read = "\n".join(restored_requests[-1].results)
    expected = ["LookupError: no such order", "Not this one.", "allow", "provide a valid path", "is outside"]
    assert [words for words in expected if words in read] == expected


@pytest.mark.parametrize("restored", [False, True])
def test_a_result_that_only_looks_like_a_credential_is_read_as_it_is(layover, shop, always_restore, restored):
    words = "Bearer bonds are at https://shop.example/?password=1&user=7 and postgres://u:pw@host/db"
    if restored:
        always_restore()
    turn = layover.run(agent_with(*shop.agent.tools, fail), [call("look", value=words), call("fail", why=words)])
    unload(layover)

    layover.run(turn.session)

    read = [f"<{words}>", f"The call failed: LookupError: {words}"]
    assert [request.results for request in layover.model.requests[1:]] == [read] * 2


@pytest.mark.every_wire
def test_a_request_after_an_outage_is_the_one_that_failed(layover, shop, declare, start):
    turn = start(declare(shop.agent), Think("Look first.", call("look", value="a")), in_order(Fail(503), "Found."))
    skip_back_off(layover)

    assert layover.resume(turn).output == "Found."
    assert layover.model.requests[2].body == layover.model.requests[1].body


@pytest.mark.every_wire
def test_an_answer_that_came_in_pieces_goes_back_the_same_after_a_restore(layover, shop, declare, start):
    pieces = in_order(Think("One.", Stop("length", "FIRST HALF, ")), Think("Two.", "second half."))
    layover.model.default = "Again."
    session = start(declare(shop.agent), pieces, pieces).session

    layover.resume(engine.send_prompt(session, "And now?"))
    unload(layover)
    layover.resume(engine.send_prompt(session, "And now?"))

    loaded, restored = (request.parsed for request in layover.model.requests[-2:])
    assert (restored[: len(loaded)], layover.model.refusals) == (loaded, [])


def test_a_field_that_no_known_provider_sends_comes_back_after_a_restore(layover, shop, declare, supervisor):
    details = [{"type": "sealed", "index": 0, "blob": "AAAA"}, {"type": "plain", "index": 1, "text": "Hm."}]
    function = {"name": "refund", "arguments": '{"cents": 1}'}
    made = {"id": "call_1", "type": "function", "function": function, "stamp": {"by": "next year's vendor"}}
    first = streamed(
        chunk(role="assistant", musing="Think"),
        chunk(musing="ing.", details=details),
        chunk("tool_calls", tool_calls=[{"index": 0, **made}]),
    )
    with raw_provider(first, streamed(chunk("stop", content="Done."))) as provider:
        turn = layover.resume(engine.start_session(declare(shop.agent, base_url=provider.url), "Go.").turns.get())
        supervisor.stop()
        engine.approve(turn.calls.get())

        assert layover.resume(turn).output == "Done."
    sent_back = {"role": "assistant", "content": None, "musing": "Thinking.", "details": details, "tool_calls": [made]}
    assert provider.bodies[1]["messages"][2] == sent_back


@pytest.mark.every_wire
@pytest.mark.parametrize(
    "change",
    [
        {"model": "gpt-4.1", "type": "openai", "wire_api": "completions"},
        {"model": "gpt-5", "type": "openai", "wire_api": "responses"},
        {"model": "claude-opus-4-1", "type": "anthropic"},
    ],
    ids=lambda change: change["model"],
)
def test_another_model_gets_the_conversation_without_the_old_ones_fields(layover, shop, declare, start, change):
    turn = start(declare(shop.agent), Think("A private thought.", call("refund", cents=1)), "Refunded.")

    declare(shop.agent, **change)
    engine.approve(turn.calls.get())

    assert (layover.resume(turn).output, layover.model.refusals) == ("Refunded.", [])
    last = layover.model.requests[-1]
    assert (last.body["model"], last.results) == (change["model"], ["<refunded 1>"])
    assert not re.search("A private thought|sig[0-9a-f]{32}", json.dumps(last.body))


def test_a_model_that_refuses_calls_without_its_signature_is_told_of_them_in_words(layover, shop, declare, start):
    turn = start(declare(shop.agent, "gpt-4.1"), call("refund", cents=1))
    declare(shop.agent, "gemini-3-pro")
    layover.model.script(call("look", value="a"), "Went on.", prompt="You made these tool calls.")

    engine.approve(turn.calls.get())

    assert (layover.resume(turn).output, shop.ran, len(layover.model.refusals)) == ("Went on.", [1, "a"], 1)
    assert layover.model.requests[-1].text.count("<refunded 1>") == 1


@pytest.mark.every_wire
def test_a_turn_that_parked_while_the_runtime_made_the_requests_goes_on_through_the_gateway(
    layover, shop, declare, start, without_gateway, wire
):
    """That is how the first release ran every agent. Of the signatures, only Anthropic's are in its journal."""
    agent = declare(shop.agent, "gpt-4.1" if wire == "completions" else None)
    turn = start(agent, call("look", value="a"), Think("Ask first.", call("refund", cents=1)), "Refunded.")
    without_gateway.end()
    layover.model.strict = wire == "anthropic"

    engine.approve(turn.calls.open().get())

    assert (layover.resume(turn).output, layover.model.refusals) == ("Refunded.", [])
    before, after = layover.model.requests[-2:]
    assert [request.headers["user-agent"] == "layover" for request in (before, after)] == [False, True]
    assert (after.body["model"], after.results) == (agent.model, ["<a>", "<refunded 1>"])


def test_a_model_that_uses_one_call_id_again_and_again_gets_each_signature_back(layover, declare, start):
    @tool
    def step(number: int) -> str:
        unload(layover)
        if number == 1:
            raise ValueError("only this one failed")
        return f"step {number}"

    layover.model.strict = False  # it keeps signatures by call id
    steps = [Think(f"Thought {number}.", replace(call("step", number=number), id="call_0")) for number in range(3)]

    assert start(declare(agent_with(step)), *steps).state == "completed"
    last = layover.model.requests[-1]
    assert [each.reasoning for each in last.parsed if each.role == "assistant"] == [each.reasoning for each in steps]
    assert last.results == ["step 0", "The call failed: ValueError: only this one failed", "step 2"]
