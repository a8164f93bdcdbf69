"""Layover's requests and the scripted model's replies, held to the makers' own types and clients.

The makers' packages are imported inside the tests, since that takes seconds.
"""

import json
from dataclasses import replace

import httpx
import pytest
from pydantic import BaseModel

from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import Call, CallResult, Prompt, Reply, Results
from sdk_bridge.providers.provider import Provider
from sdk_bridge.testing import Comment, Fail, Stop, Think, call, in_order
from tests.support.steps import MODELS, Steps, document, picture, spec

from .fits import literals, misfits

# What DeepSeek and Gemini add to chat completions, and OpenRouter for Claude.
ADDITIONS = ("reasoning_content", "extra_content", "cache_control")
LOOK = spec("look", properties={"$filter": {"type": "string"}, "at": {"type": "array"}}, anyOf=[{"required": ["at"]}])
REPLIES = [
    "Hello there.",
    "",
    Think("Hm.", Comment("I will look.", ["Looking.", call("look", at=[1]), call("look")])),
    Stop("length", ["Half", call("look", at=[1])]),
    Stop("content_filter", "Half"),
    Stop("refusal", "No."),
]


class Triage(BaseModel):
    team: str
    score: int = 1


def request_type(wire):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    types = CompletionCreateParamsStreaming, ResponseCreateParamsStreaming, MessageCreateParamsStreaming
    return dict(zip(MODELS, types, strict=True))[wire]


def event_type(wire):
    from anthropic.types import RawMessageStreamEvent
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent

    return dict(zip(MODELS, (ChatCompletionChunk, ResponseStreamEvent, RawMessageStreamEvent), strict=True))[wire]


def post(model, wire):
    endpoint = Steps(model, wire).endpoint
    return httpx.post(endpoint.url, json=endpoint.fields(replace(Steps(model).request, history=[Prompt("Hi.")])))


def hold_a_conversation(steps, model):
    """It has every kind of entry: another model's step, files, pieces, reasoning, calls, and a summary."""
    foreign = Reply("Let me look.", (Call("call_0", "look", "{}"),))
    steps.request.history.extend([Prompt("Begin."), foreign, Results((CallResult("call_0", "Seen."),)), Reply("")])
    model.default = in_order(Stop("length", "Half, "), REPLIES[2], "Done.")
    calls = steps.say("Look.", picture("photo"), document("terms")).calls
    steps.add(Results((CallResult(calls[0].id, "Drawn.", (picture("chart"),)), CallResult(calls[1].id, ""))))
    steps.request.history.extend([Prompt("word " * 90_000), Reply("Long.")])
    assert steps.say().summary


@pytest.mark.parametrize(
    ("wire", "name"),
    [
        ("completions", "gpt-4.1"),
        ("completions", "gpt-5.2"),
        ("completions", "gemini-3.8-flash"),
        ("completions", "anthropic/claude-sonnet-5.5"),
        ("responses", "gpt-5.4"),
        ("responses", "gpt-5-pro"),
        ("anthropic", "claude-haiku-4-5"),
        ("anthropic", "claude-sonnet-5-5"),
    ],
)
def test_every_request_fits_its_makers_type(model, wire, name):
    hold_a_conversation(Steps(model, wire, name, tools=[LOOK], schema=Triage.model_json_schema()), model)

    ignoring = ADDITIONS if wire == "completions" else ()
    faults = [fault for each in model.requests for fault in misfits(each.body, request_type(wire), ignoring=ignoring)]
    assert (faults, len(model.requests) >= 4) == ([], True)


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("change", [{"next_years": 1}, {"stream": "yes"}, {"tools": [{"name": "look"}]}], ids=str)
def test_a_request_that_does_not_fit_is_noticed(model, wire, change):
    Steps(model, wire).say()

    assert misfits(model.requests[0].body | change, request_type(wire))


def test_geminis_tools_fit_its_own_types(model):
    from google.genai import types

    Steps(model, model="gemini-3.8-flash", tools=[LOOK]).say()

    function = model.requests[0].body["tools"][0]["function"]
    schema = types.Schema.from_json_schema(json_schema=types.JSONSchema.model_validate(function["parameters"]))
    assert list(types.FunctionDeclaration(**function | {"parameters": schema}).parameters.properties) == [
        "_filter",
        "at",
    ]


def test_claudes_format_is_one_that_its_client_would_leave_as_it_is(model):
    from anthropic import transform_schema

    Steps(model, "anthropic", schema=Triage.model_json_schema()).say()

    sent = model.requests[0].body["output_config"]["format"]["schema"]
    assert transform_schema(sent) == sent != Triage.model_json_schema()


@pytest.mark.parametrize("wire", MODELS)
def test_every_event_of_the_scripted_model_fits_its_makers_type(model, wire):
    lines = []
    for model.default in REPLIES:
        lines += post(model, wire).text.splitlines()

    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert [fault for each in events for fault in misfits(each, event_type(wire), each.get("type"), ADDITIONS)] == []
    assert len(events) > 4 * len(REPLIES)


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 429, 500, 504, 529])
def test_the_scripted_models_errors_fit_too(model, status):
    from anthropic.types import ErrorResponse
    from openai.types import ErrorObject

    model.default = Fail(status)

    assert misfits(post(model, "anthropic").json(), ErrorResponse) == []
    assert misfits(post(model, "responses").json()["error"], ErrorObject) == []


def test_the_makers_clients_read_the_scripted_models_streams(model):
    from anthropic import Anthropic
    from openai import OpenAI

    model.default, said = REPLIES[2], [{"role": "user", "content": "Hi."}]
    openai, claude = OpenAI(base_url=model.url, api_key="-"), Anthropic(base_url=model.url[:-3], api_key="-")

    with openai.chat.completions.stream(model="gpt-4.1", messages=said) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("Looking.", '{"at": [1]}')
    with openai.responses.stream(model="gpt-5.4", input=said) as stream:
        output = stream.get_final_response().output
    assert [item.type for item in output] == ["reasoning", "message", "message", "function_call", "function_call"]
    with claude.messages.stream(model="claude-sonnet-5-5", messages=said, max_tokens=9) as stream:
        thinking, text, used, _ = stream.get_final_message().content
    assert (thinking.thinking, text.text, used.input) == ("Hm.", "Looking.", {"at": [1]})


def test_a_model_that_openai_lists_only_for_responses_is_asked_there():
    from openai.types.shared import ChatModel, ResponsesModel

    provider = Provider(base_url="https://api.openai.com/v1")
    wires = {name: Endpoint(provider, name).wire.name for name in literals(ResponsesModel) - literals(ChatModel)}
    assert ("gpt-5-pro" in wires, [name for name, wire in wires.items() if wire != "responses"]) == (True, [])
