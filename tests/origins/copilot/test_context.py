"""Conversations and results that outgrow the model's context."""

import json
import re
from functools import partial

import pytest

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.agents import tool
from tests.support.book import TASK, Reader
from tests.support.coding import own_folder
from tests.support.shop import agent_with, skip_back_off, unload


@pytest.fixture
def read(layover, declare):
    def read(reader, window, **fields):
        layover.model.default, layover.model.window = reader, window
        return layover.resume(engine.start_session(declare(reader.agent, **fields), TASK).turns.get())

    return read


def to_another_worker(layover, number):
    unload(layover)
    if number % 10 == 0:
        layover.runtimes.supervisor.stop()


@pytest.mark.every_wire
@pytest.mark.parametrize(
    "between_steps",
    [lambda layover, number: None, pytest.param(to_another_worker, marks=pytest.mark.full)],
    ids=["loaded", "restored"],
)
def test_a_long_turn_compacts_before_it_overflows(layover, read, between_steps):
    reader = Reader(60, between_steps=partial(between_steps, layover))

    turn = read(reader, window=25_000, max_prompt_tokens=20_000)

    assert (turn.output, reader.ran, layover.model.refusals) == ("Read it all.", list(range(1, 61)), [])
    assert 3 <= reader.summaries <= 6
    assert layover.model.requests[-1].text.count("Some pages were read.") == 1
    unload(layover)
    assert layover.run(turn.session, "Still here.").output == "Still here."


@pytest.mark.every_wire
def test_compacting_is_the_same_loaded_and_restored(layover, read, always_restore):
    def texts():
        layover.model.requests.clear()
        assert read(Reader(12), window=8000, max_prompt_tokens=6000).output == "Read it all."
        return [re.sub("<current_datetime>.*?</", "", request.text) for request in layover.model.requests]

    loaded = texts()
    always_restore()

    assert (texts(), len(loaded) > 14) == (loaded, True)


@pytest.mark.every_wire
def test_context_too_long_leads_to_a_compaction_and_is_remembered(layover, read):
    reader = Reader(40, between_steps=partial(to_another_worker, layover))

    assert (read(reader, window=10_000).output, reader.ran) == ("Read it all.", list(range(1, 41)))
    assert (len(layover.model.refusals), reader.summaries > 3) == (1, True)


@pytest.mark.parametrize("summary", ["", "long " * 50_000], ids=["empty", "endless"])
def test_a_useless_summary_does_not_stop_the_turn(layover, read, summary):
    assert read(Reader(12, summary), window=8000, max_prompt_tokens=6000).output == "Read it all."


def test_an_outage_during_a_summary_is_waited_out(layover, read):
    reader = Reader(8, in_order(Fail(503), "Some pages were read."))
    turn = read(reader, window=8000, max_prompt_tokens=6000)
    assert turn.state == "running"

    skip_back_off(layover)

    assert (layover.resume(turn).output, reader.ran) == ("Read it all.", list(range(1, 9)))


@pytest.mark.every_wire
@pytest.mark.parametrize("limit", [20_000, None], ids=["declared", "unknown"])
def test_a_result_that_is_larger_than_the_window_is_cut_with_a_note(layover, declare, start, limit):
    ran = []

    @tool
    def dump() -> str:
        ran.append(True)
        return "START " + "word " * 24_000 + "END"

    layover.model.window = 25_000
    turn = start(declare(agent_with(dump), max_prompt_tokens=limit), call("dump"), "Read.")

    assert (turn.output, len(ran)) == ("Read.", 1)
    assert re.fullmatch(r"START .*\[Cut here to fit the context.*END", layover.model.requests[-1].results[0], re.DOTALL)


def test_a_commands_long_output_is_cut_with_a_note_and_it_runs_once(layover, declare, start):
    layover.model.window = 25_000
    command = call("bash", command="echo ran >> log; yes word | head -c 600000", description="-")
    turn = start(declare(agent_with(builtin_tools=["bash"]), max_prompt_tokens=20_000), command, "Read.")

    engine.approve(turn.calls.get())

    assert (layover.resume(turn).output, turn.calls.count()) == ("Read.", 1)
    assert (own_folder(turn) / "log").read_text() == "ran\n"
    assert ("[Cut here to fit" in layover.model.requests[-1].results[0], layover.model.refusals) == (True, [])


@pytest.mark.every_wire
def test_a_call_with_a_megabyte_of_arguments_runs_once_and_its_result_is_read(layover, declare, start):
    sizes = []

    @tool
    def save(text: str) -> str:
        sizes.append(len(text))
        return "Saved as 17."

    layover.model.default = lambda request: "Done." if "Saved as 17." in request.text else "A summary."
    layover.model.window = 128_000
    huge = in_order(call("save", text="word " * 200_000), layover.model.default)
    turn = start(declare(agent_with(save)), huge, huge)

    assert (turn.output, sizes, layover.model.refusals) == ("Done.", [1_000_000], [])


def test_a_prompt_that_cannot_fit_fails_its_turn_and_the_session_goes_on(layover, shop, declare, start):
    layover.model.window = 10_000
    turn = start(declare(shop.agent), "Never said.", prompt="word " * 30_000)
    assert (turn.state, "maximum context length" in turn.error, "Shorten the prompt" in turn.error) == (
        "failed",
        True,
        True,
    )

    assert layover.resume(engine.send_prompt(turn.session, layover.model.script("Short."))).output == "Short."
    assert len(json.dumps(layover.model.requests[-1].body)) < 40_000
