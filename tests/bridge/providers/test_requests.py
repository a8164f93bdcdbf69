"""The parts of a request to a provider that need no runtime."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge.providers.client import ask
from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.errors import BadRequest, ContextOverflow, Outage, ProviderError, http_error
from sdk_bridge.providers.history import Prompt, Request
from sdk_bridge.providers.provider import Provider
from sdk_bridge.providers.sse import EventStream
from sdk_bridge.providers.window import cut, fair_share
from sdk_bridge.providers.wires.completions import CompletionsReader
from tests.support.models import raw_provider

OLD = {"type": "azure", "azure_api_version": "2024-10-21"}
NEW = {"type": "azure", "azure_api_version": "2025-04-01-preview"}


@pytest.mark.parametrize(
    ("base_url", "fields", "model", "path"),
    [
        ("https://api.openai.com/v1", {}, "gpt-4.1", "/v1/chat/completions"),
        ("https://api.openai.com/v1/", {}, "gpt-5.4", "/v1/responses"),
        ("https://api.openai.com/v1", {"wire_api": "completions"}, "gpt-5.4", "/v1/chat/completions"),
        ("https://other.example/api?team=a", {}, "gpt-5.4", "/api/chat/completions?team=a"),
        ("https://api.anthropic.com", {"type": "anthropic"}, "claude", "/v1/messages"),
        ("https://api.anthropic.com/v1/", {"type": "anthropic"}, "claude", "/v1/messages"),
        ("https://a.example", {"type": "azure"}, "ours", "/openai/v1/chat/completions"),
        ("https://a.example/openai/v1/", {"type": "azure"}, "ours", "/openai/v1/chat/completions"),
        ("https://a.example", OLD, "ours", "/openai/deployments/ours/chat/completions?api-version=2024-10-21"),
        (
            "https://a.example/openai/deployments/d",
            OLD,
            "m",
            "/openai/deployments/d/chat/completions?api-version=2024-10-21",
        ),
        ("https://a.example", OLD, "gpt-5.4", "/openai/v1/responses"),
        ("https://a.example", NEW, "gpt-5.4", "/openai/responses?api-version=2025-04-01-preview"),
    ],
)
def test_a_request_goes_to_its_wires_path(base_url, fields, model, path):
    assert Endpoint(Provider(base_url=base_url, **fields), model).url.raw_path.decode() == path


@pytest.mark.parametrize(
    ("kind", "key", "sent"),
    [
        ("openai", "k", {"authorization": "Bearer k"}),
        ("openai", "", {}),
        ("anthropic", "k", {"x-api-key": "k"}),
        ("azure", "k", {"api-key": "k"}),
        ("azure", "eyJa.b.c", {"authorization": "Bearer eyJa.b.c"}),
    ],
)
def test_the_key_goes_in_its_providers_header(kind, key, sent):
    headers = Endpoint(Provider(base_url="https://a.example", type=kind), "m").headers(key)

    assert {name: headers[name] for name in ("authorization", "x-api-key", "api-key") if name in headers} == sent


def test_a_key_cannot_add_a_header():
    with pytest.raises(ProviderError, match="line break") as refusal:
        Endpoint(Provider(base_url="https://a.example"), "m").headers("secret\r\nX-More: 1")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "the request exceeds the available context size, try increasing it", ContextOverflow),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", ContextOverflow),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)", ContextOverflow),
        (400, "Input exceeds the token limit of this route (6000)", ContextOverflow),
        (400, "max_tokens is too large: 99999", BadRequest),
        (429, "Request too large for gpt-4.1 on tokens per min", ContextOverflow),
        (429, "Rate limit reached. Please reduce the length of your prompts, or wait", Outage),
        (529, "Overloaded", Outage),
        (400, "Your credit balance is too low", ProviderError),
        (422, "Extra inputs are not permitted", BadRequest),
    ],
)
def test_an_error_is_told_by_its_status_and_its_words(status, message, kind):
    error = http_error(status, {}, json.dumps([{"error": {"message": message}}]))

    assert (type(error), error.what) == (kind, f"answered HTTP {status}: {message}")


@pytest.mark.parametrize(
    ("status", "content_type", "body", "said"),
    [
        (200, "text/html", "<h1>Sign in</h1>", "no event stream: <h1>Sign in</h1>"),
        (200, "text/event-stream", "data: [1]\n\n", "cannot be read"),
        (307, "text/plain", "", "HTTP 307 .it points to /elsewhere.. The request went to /chat/completions"),
    ],
)
def test_an_address_that_is_no_model_is_named_and_no_redirect_is_followed(status, content_type, body, said):
    def reply(handler):
        handler.begin(status, content_type, Location="/elsewhere")
        handler.write(body)

    with raw_provider(reply) as provider, pytest.raises(ProviderError, match=f"{said}.*`base_url`"):
        list(ask(Endpoint(Provider(base_url=provider.url), "m"), Request("", [Prompt("Hi.")]), 30, print))
    assert len(provider.bodies) == 1


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.integers(1, 20))
def test_events_are_the_same_however_the_stream_is_written_and_cut(texts, line_end, mark, size):
    events = [json.dumps(text, ensure_ascii=False) for text in texts]
    whole = (mark + "".join(f"data: {each}\n\n: comment\n\n" for each in events).replace("\n", line_end)).encode()
    stream = EventStream()

    assert [data for at in range(0, len(whole), size) for data in stream.feed(whole[at : at + size])] == events


@pytest.mark.parametrize(
    "marks", [[{"index": 0}, {"index": 1}], [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}], [{}, {}]]
)
def test_parallel_calls_are_told_apart_however_a_provider_marks_them(marks):
    reader = CompletionsReader()
    for number, mark in enumerate(marks):
        piece = {**mark, "function": {"name": "look", "arguments": f'{{"n": {number}}}'}}
        reader.receive({"choices": [{"delta": {"tool_calls": [piece]}}]})

    calls = reader.response().reply.calls
    assert ([call.arguments for call in calls], len({call.id for call in calls})) == (['{"n": 0}', '{"n": 1}'], 2)


@given(st.text(min_size=1), st.integers(1, 200), st.integers(300, 2000))
def test_a_cut_text_fits_and_says_that_it_was_cut(piece, times, limit):
    shown = cut(text := piece * times, limit)

    assert len(shown.encode()) <= limit
    assert shown == text if len(text.encode()) <= limit else "[Cut here" in shown


@given(st.lists(st.integers(0, 1000), min_size=1), st.integers(0, 3000))
def test_a_fair_share_is_the_highest_limit_within_the_budget(sizes, budget):
    limit = fair_share(sizes, budget)

    assert sum(min(size, limit) for size in sizes) <= budget
    assert limit == max(sizes) or sum(min(size, limit + 1) for size in sizes) > budget
