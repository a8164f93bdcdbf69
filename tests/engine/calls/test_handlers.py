"""Handlers: what they get, and what the model reads of them."""

import dataclasses
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest

from sdk_bridge.testing import call
from sdk_bridge.testing.script import ToolCall
from sessions_app import engine
from sessions_app.agents import RemoteAgent, ToolContext, tool
from sessions_app.declarations import registry
from sessions_app.models import Entry, Session, TerminalEvent
from tests.support import clis
from tests.support.events import raw_events
from tests.support.shop import agent_with, post, unload


def returning(value, name="give"):
    @tool(name=name)
    def give() -> object:
        return value

    return give


@pytest.mark.parametrize(
    ("value", "read"),
    [
        pytest.param("x" * 100_000, "x" * 100_000, id="100 kB"),
        ({"é": [1, None]}, '{"é": [1, null]}'),
        (None, ""),
        (False, "false"),
        ({"on": date(2026, 1, 2), "sum": Decimal("1.50")}, '{"on": "2026-01-02", "sum": "1.50"}'),
        pytest.param("lone \ud800", "lone \ufffd", id="surrogate"),
    ],
)
def test_the_model_reads_what_a_tool_returns(layover, value, read):
    turn = layover.run(agent_with(returning(value)), call("give"))

    assert turn.calls.get().terminal_event.ok
    assert layover.model.requests[-1].results == [read]


@pytest.mark.parametrize("deferred", [False, True])
def test_a_handler_that_raises_is_a_failure_with_no_traceback(layover, deferred, caplog):
    @tool(deferred=deferred)
    def broken() -> None:
        raise KeyError("sku")

    turn = layover.run(agent_with(broken), call("broken"))

    assert (turn.state, turn.calls.get().terminal_event.ok) == ("completed", False)
    assert layover.model.requests[-1].results == ["The call failed: KeyError: 'sku'"]
    assert "Traceback" in caplog.text


def test_a_result_that_is_not_json_says_that_the_tool_ran(layover):
    layover.run(agent_with(returning(object())), call("give"))

    assert "The tool ran, but what it returned is not JSON" in layover.model.requests[-1].results[0]


def test_a_huge_result_is_cut_for_the_model_and_whole_on_the_call(layover):
    huge = "ö word " * 500_000
    turn = layover.run(agent_with(returning(huge), returning("tiny", "small")), [call("give"), call("small")])

    cut, small = layover.model.requests[-1].results
    assert (turn.state, small, len(layover.model.requests)) == ("completed", "tiny", 2)
    assert huge.startswith(cut.partition("\n\n[Cut here")[0])
    assert "first 127,996 of 4,000,000 bytes" in cut
    assert turn.calls.get(name="give").terminal_event.output == huge


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"cents": "lots"}, "cents: Input should be a valid integer"),
        ({}, "cents: Field required"),
        ({"cents": 1, "tip": 2}, "tip: Extra inputs are not permitted"),
    ],
)
def test_invalid_arguments_go_back_to_the_model_and_nobody_is_asked(layover, shop, arguments, complaint):
    turn = layover.run(shop.agent, call("refund", **arguments))

    assert (turn.state, shop.ran, turn.calls.get().kind) == ("completed", [], "tool")
    assert complaint in layover.model.requests[-1].results[0]


class Address(pydantic.BaseModel):
    city: str


@dataclasses.dataclass
class Parcel:
    grams: int


def test_the_schema_comes_from_the_signature_and_arguments_arrive_typed(layover):
    got = []

    @tool
    async def ship(
        to: Address,
        parcel: Parcel,
        schema: Annotated[date, pydantic.Field(description="When")],
        ctx: ToolContext | None,
        speed: Literal["slow", "fast"] = "slow",
    ) -> None:
        """Send a parcel."""
        got.extend([to, parcel, schema, speed, ctx.attempt, ctx.idempotency_key, ctx.session_id])

    turn = layover.run(agent_with(ship), call("ship", to={"city": "Oslo"}, parcel={"grams": 5}, schema="2026-03-04"))

    ids = [str(turn.calls.get().id), str(turn.session_id)]
    assert got == [Address(city="Oslo"), Parcel(5), date(2026, 3, 4), "slow", 1, *ids]
    offered = layover.model.requests[0].tools["ship"]
    assert offered["description"] == "Send a parcel."
    assert offered["parameters"]["required"] == ["to", "parcel", "schema"]
    assert offered["parameters"]["properties"]["schema"]["description"].startswith("When")


def test_a_callback_may_arrive_before_the_deferred_handler_returns(layover, client):
    @tool(deferred=True)
    def quick() -> None:
        assert post(client, Session.objects.get().calls.get(), output="early").status_code == 202

    turn = layover.run(agent_with(quick), call("quick"))

    assert (turn.state, turn.calls.get().state) == ("completed", "settled")
    assert [request.results for request in layover.model.requests] == [[], ["early"]]


def test_every_wake_up_may_come_twice(layover, shop):
    turn = engine.start_session(layover.use(shop.agent), layover.model.script(call("charge", value="a"))).turns.get()

    while layover.wake_ups:
        wake_up = layover.wake_ups.popleft()
        for _ in range(2):
            layover.worker.perform(*wake_up)

    assert (layover.resume(turn).state, shop.ran, len(layover.model.requests)) == ("completed", ["a"], 2)


def test_a_tool_that_became_deferred_while_its_call_waited_does_not_run(layover, shop, configure):
    turn = layover.run(shop.agent, call("refund", cents=1))
    engine.approve(turn.calls.get())
    configure(UNDECLARED_SECONDS=1e-6)

    layover.use(agent_with(dataclasses.replace(shop.agent.tool_named("refund"), deferred=True)))

    assert (layover.resume(turn).state, shop.ran) == ("completed", [])
    assert "Its declaration changed while this call waited." in layover.model.requests[-1].results[0]


@pytest.mark.parametrize("version", [clis.CURRENT, "0.0.423"], indirect=True)  # 0.0.420 itself drops the second
def test_parallel_calls_that_share_an_id_do_not_run_and_the_model_is_told(layover, shop, version):
    turn = layover.run(shop.agent, [ToolCall("charge", {"value": value}, "same") for value in "ab"])

    assert (turn.state, shop.ran) == ("completed", [])
    assert "have the same id" in layover.model.requests[-1].text


def test_a_key_in_a_result_is_kept_from_the_model_and_the_rows(layover):
    @tool
    def environment() -> dict:
        return {"SCOUT_TOKEN": "a-secret-bearer"}

    scout = RemoteAgent("scout", description="-", url="http://127.0.0.1:0", token="a-secret-bearer")
    layover.run(agent_with(environment, scout), call("environment"))

    assert TerminalEvent.objects.get().output == {"SCOUT_TOKEN": "[redacted]"}
    assert "a-secret-bearer" not in layover.model.requests[-1].text


def test_an_agent_that_a_deploy_removed_fails_its_turn_until_it_is_back(layover, shop, client, configure):
    configure(UNDECLARED_SECONDS=1e-6)
    turn = layover.run(shop.agent, call("build"))
    Session.objects.update(agent="gone")
    post(client, turn.calls.get(), output="built")

    assert layover.run(shop.agent, "Others go on.").state == "completed"
    assert "No worker has declared the agent gone" in layover.resume(turn).error

    with registry.registered(dataclasses.replace(registry.find("shop"), name="gone")):
        assert layover.resume(engine.retry_turn(turn)).state == "completed"
    assert layover.model.requests[-1].results == ["built"]


def test_a_token_that_a_handler_lets_slip_goes_no_further(layover, caplog):
    @tool(deferred=True)
    def leaky(ctx: ToolContext) -> None:
        raise ConnectionError(f"cannot register {ctx.callback_url}")

    turn = layover.run(agent_with(leaky), call("leaky"))
    unload(layover)

    stored = [*TerminalEvent.objects.values_list("output"), *Entry.objects.values_list("data"), *raw_events()]
    everything = f"{stored} {caplog.text} {layover.model.requests[-1].text}"
    assert "cannot register" in everything
    assert turn.calls.get().token not in everything


@pytest.mark.parametrize("password", ['made-up"password', "made-up\\password", "made-up-password\\"])
def test_a_secret_that_json_escapes_is_kept_from_the_rows_too(layover, password):
    @tool
    def environment() -> dict:
        return {"PASSWORD": password}

    scout = RemoteAgent("scout", description="-", url="http://127.0.0.1:0", basic_auth=("ada", password))
    layover.run(agent_with(environment, scout), call("environment"))

    assert TerminalEvent.objects.get().output == {"PASSWORD": "[redacted]"}
