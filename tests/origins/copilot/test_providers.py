"""What real providers are reported to refuse, and what real accounts need."""

import base64
import datetime
import decimal
import enum
import json
import re
import uuid
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import psutil
import pytest
from pydantic import BaseModel

from sdk_bridge.testing import Fail, Think, call, in_order
from sessions_app import engine
from sessions_app.agents import Agent, Provider, Sandbox, tool
from sessions_app.declarations import registry
from sessions_app.management.agent_trial import DiagnosisFailed, try_agent
from tests.support import clis
from tests.support.models import raw_provider, streamed
from tests.support.runtimes import started_for
from tests.support.shop import agent_with, skip_back_off, unload

ROOT = Path(__file__).parents[3]
KEY = "sk-a-key-that-only-the-provider-may-see"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
AZURE = {"type": "azure", "azure_api_version": "2024-10-21", "api_key": KEY}


@tool(needs_approval=True)
def move(to: tuple[int, int]) -> str:
    return "Moved."


@tool(needs_approval=True)
def pay() -> str:
    return "Paid."


# Each has the model, its provider's fields, the tool that it calls, and how the runtime's own request is refused.
REPORTS = {
    "tools beside reasoning_effort": ("gpt-5.4", {}, pay, "reasoning_effort are not supported"),
    "tools on chat completions": ("gpt-5.6", {}, pay, "reasoning_effort are not supported"),
    "a model that is only on Responses": ("gpt-5-pro", {}, pay, "only supported in v1/responses"),
    "a private key in a message": ("llama-3.3-70b", {}, pay, "'__copilotMessageSource' is unsupported"),
    "a lost signature": ("gemini-3-pro", {}, pay, "thought_signature"),
    "lost reasoning": ("deepseek-reasoner", {}, pay, "thought_signature"),
    "temperature": ("o3", {}, pay, "temperature"),
    "temperature for a deployment": ("ours", AZURE, pay, "temperature"),
    "a tuple": ("gpt-4.1", {}, move, "array schema missing items"),
    "an old Azure version": ("gpt-5", {**AZURE, "wire_api": "responses"}, pay, "2025-03-01"),
}


def approve_all(layover, turn, restored=False):
    while approval := turn.calls.open().first():
        if restored:
            unload(layover)
        engine.approve(approval)
        layover.work()
    return layover.resume(turn)


@pytest.fixture
def across_a_restore(layover, start):
    """A turn whose call waits for an approval while its session is unloaded."""

    def across_a_restore(agent, made):
        return approve_all(layover, start(agent, made, "Finished."), restored=True)

    return across_a_restore


@pytest.fixture(params=REPORTS)
def reported(request, layover, declare, across_a_restore):
    model, fields, gated, refusal = REPORTS[request.param]

    def play():
        layover.model.strict, layover.model.strictness.deployments = True, {"ours": "o4-mini"}
        made = call(gated.name, **({"to": [1, 2]} if gated is move else {}))
        return across_a_restore(declare(agent_with(gated), model, **fields), made), refusal

    return play


def test_a_provider_takes_every_request_of_a_turn(layover, reported):
    turn, _ = reported()

    assert (turn.output, layover.model.refusals) == ("Finished.", [])


def test_the_stand_in_refuses_the_runtimes_own_request_as_reported(layover, without_gateway, reported):
    turn, refusal = reported()

    assert turn.state == "failed"
    assert refusal in "\n".join(layover.model.strictness.objections(layover.model.requests[-1]))


def test_a_session_goes_on_after_a_cancel_with_a_model_that_takes_no_prompt_after_a_result(layover, declare, start):
    session = start(declare(agent_with(pay), "mistral-large"), call("pay")).session
    engine.cancel(session)

    assert [layover.run(session, answer).output for answer in ("One.", "Two.")] == ["One.", "Two."]
    assert layover.model.refusals == ["Unexpected role 'user' after role 'tool'."]


def agents_in(page, monkeypatch):
    """Those that the page's examples declare."""
    text, names = (ROOT / page).read_text(), {"Agent": Agent, "Provider": Provider}
    for variable in re.findall(r'os\.environ\["(\w+)"\]', text):
        monkeypatch.setenv(variable, KEY)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
        yield from (value for value in names.values() if isinstance(value, Agent))


@pytest.mark.parametrize(("page", "hosts"), [("README.md", 1), ("docs/models.md", 5)])
def test_the_manuals_agents_are_accepted_at_their_real_addresses(
    layover, internet, across_a_restore, monkeypatch, page, hosts
):
    layover.model.strictness.deployments = {"support-eu": "gpt-5.4"}
    for agent in agents_in(page, monkeypatch):
        if agent.provider.base_url.startswith("https:"):
            with registry.registered(agent := replace(agent, tools=[*agent.tools, pay])):
                turn = across_a_restore(agent, Think("Pay.", call("pay")))
            assert (turn.output, layover.model.refusals) == ("Finished.", []), (agent, turn.error)
            assert KEY in json.dumps(layover.model.requests[-1].headers)

    assert len(set(internet.hosts)) == hosts


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_private_ca_is_trusted_once_a_usual_variable_names_it(
    layover, internet, shop, declare, start, monkeypatch, tmp_path, variable
):
    monkeypatch.delenv("SSL_CERT_FILE")
    turn = start(declare(shop.agent, base_url="https://models.example/v1"), "Trusted.")
    assert (turn.state, "SSL_CERT_FILE" in turn.error) == ("failed", True)

    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))

    assert layover.resume(engine.retry_turn(turn)).output == "Trusted."


@pytest.mark.every_wire
def test_the_schemas_of_ordinary_types_are_accepted(layover, declare, start):
    class Colour(enum.Enum):
        RED = "red"

    @dataclass
    class Point:
        at: tuple[float, float]

    class Tree(BaseModel):
        items: list["Tree"] = []

    @tool
    def everything(
        mixed: tuple[str, int, tuple[bool, None]],
        nothing: tuple[()],
        bare: list,
        loose: tuple,
        some: set[int] | None,
        table: dict[str, tuple[int, int]],
        scalars: tuple[datetime.date, datetime.timedelta, decimal.Decimal, uuid.UUID, Path, bytes],
        choice: Literal["a", "b"] | Colour,
        points: list[Point],
        tree: Tree,
        anything: Any = None,
    ) -> None:
        pass

    assert (start(declare(agent_with(everything)), "Fine.").output, layover.model.refusals) == ("Fine.", [])
    assert len(layover.model.requests[0].tools["everything"]["parameters"]["properties"]) == 11


@pytest.mark.every_wire
def test_headers_are_added_and_body_fields_are_set_or_removed(layover, shop, declare, start, wire):
    usual = {"completions": "stream_options", "responses": "reasoning", "anthropic": "thinking"}[wire]
    start(declare(shop.agent), "Plain.")
    start(declare(shop.agent, headers={"X-Team": "support"}, body={"top_p": 0.5, usual: None}), "Changed.")

    plain, changed = layover.model.requests
    assert (changed.body.keys() ^ plain.body.keys(), changed.body["top_p"]) == ({"top_p", usual}, 0.5)
    assert changed.headers["x-team"] == "support"


def test_the_model_behind_a_deployment_decides_the_wire_and_the_fields(layover, shop, declare, start):
    layover.model.strictness.deployments = {"ours": "gpt-5.6"}
    assert "Please use /v1/responses" in start(declare(shop.agent, "ours", **AZURE), "Never said.").error

    assert start(declare(shop.agent, "ours", base_model="gpt-5.6", **AZURE), "Said.").output == "Said."
    assert (layover.model.requests[-1].wire, layover.model.requests[-1].body["model"]) == ("responses", "ours")


def test_a_key_function_is_asked_before_every_request(layover, shop, declare, start):
    numbers = count()
    start(declare(shop.agent, api_key=lambda: f"token-{next(numbers)}\n"), call("look", value="a"))

    assert [request.headers["authorization"] for request in layover.model.requests] == [
        "Bearer token-0",
        "Bearer token-1",
    ]


def test_a_token_that_expired_on_its_way_is_fetched_once_more(layover, shop, declare, start):
    agent = declare(shop.agent, api_key=lambda: f"token-{len(layover.model.requests)}")

    assert start(agent, in_order(Fail(401), "Let in.")).output == "Let in."
    assert (start(agent, Fail(401)).state, len(layover.model.requests)) == ("failed", 4)


def test_a_key_function_that_raises_is_an_outage(layover, shop, declare, start):
    keys = []
    turn = start(declare(shop.agent, api_key=keys.pop), "Let in.")
    assert (turn.state, "`api_key` function raised IndexError" in turn.session.last_error) == ("running", True)

    keys.append(KEY)
    skip_back_off(layover)

    assert layover.resume(turn).output == "Let in."


@pytest.mark.parametrize("api_key", [KEY, lambda: KEY], ids=["text", "function"])
def test_a_key_that_the_provider_quotes_is_not_stored(shop, declare, start, caplog, api_key):
    turn = start(declare(shop.agent, api_key=api_key), Fail(401, f"Incorrect API key: {KEY}"))

    assert ("Incorrect API key: [redacted]" in turn.error, KEY in caplog.text) == (True, False)


@pytest.mark.parametrize("builtin", [["bash"], ["bash", "web_fetch"]], ids=" ".join)
def test_the_key_reaches_neither_the_runtime_nor_a_command(
    layover, declare, across_a_restore, switch_cli, monkeypatch, tmp_path, builtin, supervisor
):
    spy = tmp_path / "copilot"
    spy.write_text(f'#!/bin/bash\nexec {clis.cli()} "$@" < <(tee {tmp_path}/heard)\n')
    spy.chmod(0o755)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    switch_cli(spy)
    agent = declare(agent_with(builtin_tools=builtin, sandbox=False), api_key=KEY, headers={"X-Auth": KEY})

    assert across_a_restore(agent, call("bash", command=f"env > {tmp_path}/env", description="-")).state == "completed"

    runtime = psutil.Process(started_for(supervisor, agent).runtime.process.pid)
    seen = [
        (tmp_path / "heard").read_text(),
        (tmp_path / "env").read_text(),
        str([runtime.environ(), runtime.cmdline()]),
    ]
    assert [marker in text for marker, text in zip(["session.resume", "PATH=", "PATH"], seen, strict=True)] == [
        True
    ] * 3
    assert [KEY in text for text in seen] == [False] * 3
    assert layover.model.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def test_a_responses_reply_that_reasoning_splits_is_one_answer_and_goes_back_whole(layover, shop, declare):
    def said(text):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    items = [said("One, "), {"type": "reasoning", "summary": [], "encrypted_content": "AAAA"}, said("two.")]
    events = [{"type": "response.output_text.delta", "delta": text} for text in ("One, ", "two.")]
    events.append({"type": "response.completed", "response": {"output": items}})
    with raw_provider(streamed(*(f"data: {json.dumps(event)}\n\n" for event in events))) as provider:
        session = engine.start_session(declare(shop.agent, base_url=provider.url, wire_api="responses"), "Count.")
        assert layover.resume(session.turns.get()).output == "One, two."
        unload(layover)
        layover.resume(engine.send_prompt(session, "Again."))

    assert provider.bodies[1]["input"][1:4] == items


EVERY_BUILTIN = ["bash", "create", "edit", "glob", "grep", "view", "web_fetch"]


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5", "gpt-5.4", "claude-sonnet-4.5", "gemini-3-pro", "smollm2"])
def test_every_model_family_gets_the_builtin_tools_that_are_declared(layover, declare, start, model):
    start(declare(agent_with(builtin_tools=EVERY_BUILTIN), model), "Seen.")

    assert layover.model.requests[0].tools.keys() == {*EVERY_BUILTIN, "read_bash", "stop_bash"}


@pytest.mark.every_wire
def test_a_model_is_told_its_folder_and_can_create_edit_and_view_a_file_there(layover, declare, start):
    def on_file(name, **arguments):
        return lambda request: call(name, path=re.search(r"folder is (\S+)\.", request.text)[1] + "/a.txt", **arguments)

    steps = [on_file("create", file_text="old"), on_file("edit", old_str="old", new_str="new"), on_file("view")]
    turn = start(declare(agent_with(builtin_tools=["create", "edit", "view"])), *steps)

    assert (approve_all(layover, turn).state, "new" in layover.model.requests[-1].results[-1]) == ("completed", True)


@pytest.fixture
def view_picture(layover, declare, start, tmp_path):
    def view_picture(restored):
        (tmp_path / "a.png").write_bytes(base64.b64decode(PIXEL))
        view = call("view", path=str(tmp_path / "a.png"))
        agent = agent_with(builtin_tools=["view"], sandbox=Sandbox(read=[tmp_path / "a.png"]))
        turn = start(declare(agent), view, answer, answer)
        return approve_all(layover, turn, restored)

    def answer(request):
        return layover.model.default(request)

    return view_picture


@pytest.mark.every_wire
@pytest.mark.parametrize("restored", [False, True], ids=["loaded", "restored"])
def test_a_picture_that_is_viewed_reaches_the_model(layover, view_picture, restored):
    layover.model.default = lambda request: "Seen." if PIXEL in json.dumps(request.body) else "Not seen."

    turn = view_picture(restored)
    assert (turn.output, layover.model.refusals) == ("Seen.", [])

    unload(layover)
    assert (
        layover.resume(engine.send_prompt(turn.session, layover.model.script(layover.model.default))).output == "Seen."
    )


def test_a_model_that_refuses_a_picture_is_told_that_it_is_left_out(layover, view_picture):
    layover.model.default = lambda request: Fail(400, "Text only") if PIXEL in json.dumps(request.body) else "Blind."

    assert view_picture(restored=False).output == "Blind."
    assert ["A picture is left out" in each.text for each in layover.model.requests[-3:]] == [False, True, False]


@pytest.mark.parametrize(("api_key", "has_gateway"), [("", False), (KEY, True)])
def test_azure_with_no_credentials_is_left_to_the_runtimes_own_sign_in(
    layover, shop, declare, api_key, has_gateway, supervisor
):
    """No turn runs, since the runtime would ask the machine's metadata service."""
    agent = declare(shop.agent, type="azure", api_key=api_key)

    assert started_for(supervisor, agent).runtime.has_gateway is has_gateway


@pytest.mark.every_wire
def test_the_doctor_sends_the_real_tools_and_a_tool_call_across_a_restore(layover, shop, declare):
    layover.model.default = in_order(Think("Check.", [call("layover_check"), call("charge", value="a")]), "OK")

    assert "goes on after a tool call and a restore" in try_agent(declare(shop.agent))
    first, second = layover.model.requests
    assert first.tools.keys() >= {"look", "charge", "refund", "build", "bash", "view"}
    assert (len(second.results), layover.model.refusals, shop.ran) == (2, [], [])


def test_the_doctor_prints_the_providers_own_words(layover, shop, declare):
    layover.model.default = in_order(call("layover_check"), Fail(400, "We take no tool results on Sundays"))

    with pytest.raises(
        DiagnosisFailed, match=r"after a tool call failed.*HTTP 400: We take no tool results on Sundays"
    ):
        try_agent(declare(shop.agent))
    with pytest.raises(DiagnosisFailed, match=r"first request failed.*Please use /v1/responses"):
        try_agent(declare(shop.agent, "gpt-5.6", wire_api="completions"))
