"""Runtimes and models that misbehave."""

import dataclasses
import shutil

import psutil
import pytest

from sdk_bridge.testing import Fail, Slow, call, in_order
from sessions_app import engine
from sessions_app.agents import Provider, tool
from sessions_app.declarations import registry
from sessions_app.models import Entry, Runtime, Session, Turn
from tests.support import clis
from tests.support.events import raw_events
from tests.support.runtimes import started_for
from tests.support.shop import agent_with, post, skip_back_off, unload


@pytest.mark.parametrize(("reported", "said"), [(1, "protocol 1"), (4, "protocol 4"), (None, "no protocol version")])
def test_an_unsupported_protocol_is_refused_once(layover, shop, tamper, admin_client, reported, said):
    tamper("protocol", reported)

    turns = [layover.run(shop.agent, "Never said.") for _ in range(2)]

    complaint = f"reported {said}, but Layover supports protocols 2 to 3"
    assert [(turn.state, complaint in turn.error) for turn in turns] == [("failed", True)] * 2
    refused = Runtime.objects.exclude(negotiated_protocol=3)  # the fixture saves the record of a runtime that still ran
    assert list(refused.values_list("reported_protocol", "negotiated_protocol")) == [(reported, None)]
    assert complaint in admin_client.get("/admin/sessions_app/runtime/").text


@pytest.mark.parametrize("version", [clis.CURRENT, clis.PROTOCOL_2], indirect=True)
def test_a_call_that_comes_as_a_request_and_as_a_broadcast_runs_once(layover, shop, tamper):
    tamper("both_ways")

    turn = layover.run(shop.agent, call("charge", value="a"))

    assert (turn.state, shop.ran, layover.model.requests[-1].results) == ("completed", ["a"], ["<a>"])


def test_events_that_come_three_times_count_once(layover, shop, tamper):
    tamper("triple_events")

    turn = layover.run(shop.agent, call("charge", value="a"))

    assert (turn.state, shop.ran) == ("completed", ["a"])
    assert [len(raw_events(turn, kind)) for kind in ("user.message", "assistant.usage")] == [1, 2]
    billed = sum(len(request.text) // 4 + 1 for request in layover.model.requests)
    assert Turn.objects.get().usage.input_tokens == billed


def test_unknown_events_are_kept_and_unknown_fields_do_no_harm(layover, shop, tamper):
    tamper("novelties")

    turn = layover.run(shop.agent, "Fine.")

    assert turn.output == "Fine."
    assert raw_events(turn, "session.novelty")[0].data == {"n": 1}


@pytest.mark.parametrize("version", [clis.CURRENT, clis.EARLY_PROTOCOL_3], indirect=True)
def test_a_broadcast_for_another_clients_tool_is_recorded_and_not_answered(layover, shop, tamper):
    tamper("foreign_tool")

    turn = layover.run(shop.agent, call("look", value="a"))

    requested = {event.data["toolName"] for event in raw_events(turn, "external_tool.requested")}
    assert (turn.state, turn.calls.get().name, requested) == ("completed", "look", {"look", "not_ours"})


def test_a_stale_idle_completes_nothing(layover, shop, tamper):
    tamper("stale_idle")
    session = layover.run(shop.agent, "An earlier answer.").session
    unload(layover)

    turn = layover.run(session, Slow(0.4, call("refund", cents=1)), Slow(0.4, "The real answer."))
    assert (turn.state, turn.output) == ("parked", None)
    unload(layover)
    engine.approve(turn.calls.get())

    assert layover.resume(turn).output == "The real answer."


def test_a_turn_that_never_goes_idle_fails_and_keeps_its_text(layover, shop, tamper, configure):
    tamper("no_idle")
    configure(INACTIVITY_SECONDS=2)

    turn = layover.run(shop.agent, "So far.")

    assert (turn.state, turn.output, turn.session.lease_until) == ("failed", "So far.", None)
    assert "inactivity limit of 2 s" in turn.error


def test_a_slow_turn_that_keeps_sending_events_lives_on(layover, shop, configure):
    configure(INACTIVITY_SECONDS=2)

    assert layover.run(shop.agent, *[Slow(0.7, call("no_such_tool"))] * 4, "Made it.").output == "Made it."


@pytest.mark.parametrize("harm", ["killed", "wiped"])
def test_a_turn_goes_on_from_its_checkpoint_when_its_runtime_is_lost(layover, shop, harm, supervisor):
    def sabotage(request):
        runtime = started_for(supervisor, layover.use(shop.agent)).runtime
        if harm == "killed":
            psutil.Process(runtime.process.pid).kill()
        else:
            shutil.rmtree(runtime.sessions_folder)
        return "Lost."

    turn = layover.run(shop.agent, call("charge", value="a"), in_order(sabotage, "Kept."))
    assert (turn.state, bool(turn.session.last_error)) == ("running", True)
    skip_back_off(layover)

    assert (layover.resume(turn).output, shop.ran) == ("Kept.", ["a"])
    assert layover.model.requests[-1].results == ["<a>"]
    assert len(raw_events(turn, "tool.execution_complete", kept=True)) == 1


def test_a_resume_that_always_fails_backs_off_and_then_fails_the_turn(
    layover, shop, client, tamper, configure, switch_cli
):
    turn = layover.run(shop.agent, call("build"))
    tamper("failing_resume")
    configure(MAX_ATTEMPTS=3)
    post(client, turn.calls.get(), output="built")

    for attempt in (1, 2):
        layover.work()
        assert (Session.objects.get().attempts, Session.objects.due().exists()) == (attempt, False)
        skip_back_off(layover)

    turn = layover.resume(turn)
    assert (turn.state, len(layover.model.requests)) == ("failed", 1)
    assert "Gave up after 3 attempts" in turn.error
    assert "disk on fire" in turn.error

    switch_cli(clis.cli())
    assert layover.resume(engine.retry_turn(turn)).state == "completed"
    assert layover.model.requests[-1].results == ["built"]


def test_a_cli_that_cannot_start_is_named(layover, shop, switch_cli, tmp_path):
    switch_cli(tmp_path / "missing")

    assert "missing: No such file" in layover.run(shop.agent, "-").session.last_error


@pytest.mark.parametrize("status", [400, 404])
def test_a_client_error_fails_the_turn_at_once_with_the_providers_message(layover, shop, status):
    turn = layover.run(shop.agent, call("charge", value="a"), in_order(Fail(status, "no such model"), "Fixed."))
    assert turn.state == "failed"
    assert f"HTTP {status}" in turn.error
    assert "no such model" in turn.error

    assert (layover.resume(engine.retry_turn(turn)).output, shop.ran) == ("Fixed.", ["a"])
    assert layover.model.requests[-1].results == ["<a>"]


@pytest.mark.parametrize("status", [429, pytest.param(503, marks=pytest.mark.full)])  # the runtime backs off for 20 s
def test_without_the_gateway_an_overloaded_model_is_tried_again_from_the_checkpoint(
    layover, shop, without_gateway, status
):
    outage = [Fail(status)]
    turn = layover.run(shop.agent, call("charge", value="a"), lambda request: outage[0])
    assert (turn.state, f"HTTP {status}" in turn.session.last_error) == ("running", True)

    outage[0] = "Back."
    skip_back_off(layover)

    assert (layover.resume(turn).output, shop.ran) == ("Back.", ["a"])


def test_a_model_that_never_answers_is_tried_again_and_then_given_up(layover, shop, configure):
    configure(INACTIVITY_SECONDS=1, MAX_ATTEMPTS=2)
    turn = layover.run(shop.agent, Slow(30, "Too late."))
    skip_back_off(layover)

    assert (
        layover.resume(turn).error == "Gave up after 2 attempts: The model was silent for the inactivity limit of 1 s."
    )
    assert len(layover.model.requests) == 2


def test_a_prompt_after_a_failed_turn_reads_that_turns_results(layover, shop):
    failed = layover.run(shop.agent, call("charge", value="a"), Fail(400))

    assert layover.run(failed.session, "Going on.").output == "Going on."
    assert layover.model.requests[-1].results == ["<a>"]
    with pytest.raises(engine.Conflict, match="moved on"):
        engine.retry_turn(failed)


@pytest.mark.parametrize("step", [call("look", value="a"), call("no_such_tool")])
def test_a_turn_that_loops_on_tools_stops_at_the_limit(layover, shop, configure, step):
    configure(MAX_STEPS=3)

    turn = layover.run(shop.agent, *[step] * 50)

    assert (turn.state, turn.error) == ("failed", "The turn reached the limit of 3 model steps (MAX_STEPS).")
    assert len(layover.model.requests) < 10


def test_a_provider_key_is_sent_to_the_provider_and_kept_nowhere(layover, caplog):
    key = "sk-very-secret-key"
    agent = agent_with(provider=dataclasses.replace(layover.model.provider, api_key=key))
    with registry.registered(agent):
        turn = layover.run(
            layover.resume(engine.start_session(agent, "Hi").turns.get()).session, Fail(400, f"Bad {key}")
        )

    assert layover.model.requests[0].headers["authorization"] == f"Bearer {key}"
    assert "Bad [redacted]" in turn.error
    assert key not in f"{list(Entry.objects.values_list('data'))} {raw_events()} {caplog.text} {agent!r}"


class Forgetful:
    """A model with a small context, which asks for fourteen pages and writes a summary when told to."""

    def __init__(self):
        self.asked = 0

    def __call__(self, request):
        if "summary" in request.messages[-1][1].lower() and "Read on" not in request.messages[-1][1]:
            return "<summary>THE GIST</summary>"
        self.asked += 1
        return call("page", number=self.asked) if self.asked <= 14 else "Read it all."


@pytest.mark.parametrize("restored", [False, True], ids=["kept loaded", "restored at every call"])
def test_without_the_gateway_a_conversation_that_outgrows_the_context_finishes_and_keeps_its_summary(
    layover, without_gateway, restored
):
    @tool
    def page(number: int) -> str:
        if restored:
            unload(layover)
        return " ".join(f"p{number}w{word}" for word in range(250))

    layover.model.default = Forgetful()
    agent = layover.use(agent_with(page, provider=Provider(base_url="", max_prompt_tokens=8000)))
    session = engine.start_session(agent, "Read on.")
    assert layover.resume(session.turns.get()).output == "Read it all."
    assert raw_events(session, "session.compaction_complete", kept=True)

    unload(layover)
    assert layover.run(session, "Still here.").output == "Still here."
    assert "THE GIST" in layover.model.requests[-1].text
