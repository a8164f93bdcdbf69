"""Every token is counted at its price."""

import json
from decimal import Decimal

import pytest

from sdk_bridge.providers import prices
from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import Prompt, Request, RequestUsage
from sdk_bridge.providers.provider import Provider
from tests.support.models import chunk, event, usage_chunk
from tests.support.steps import one_step

OPENAI, CLAUDE, ROUTER = "https://api.openai.com/v1", "https://api.anthropic.com", "https://openrouter.ai/api/v1"
PLAIN = RequestUsage(input=100_000, output=10_000)


def cost(base_url, model, **usage):
    return prices.cost(Provider(base_url=base_url), model, RequestUsage(**vars(PLAIN) | usage))


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"completion_tokens": 40, "total_tokens": 1200}, RequestUsage(200, 1000)),
        (
            {"completion_tokens": 1000, "total_tokens": 1200, "completion_tokens_details": {"reasoning_tokens": 960}},
            RequestUsage(200, 1000),
        ),
        ({"completion_tokens": 40}, RequestUsage(200, 40)),
        ({"prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 70}}, RequestUsage(200, 0, 50, 70)),
        ({"prompt_tokens_details": None, "prompt_cache_hit_tokens": 50}, RequestUsage(200, 0, 50)),
        ({"cache_read_input_tokens": 50, "cache_creation_input_tokens": 70}, RequestUsage(200, 0, 50, 70)),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}}, RequestUsage(200, dollars="0.25")),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}},
            RequestUsage(200, dollars="5.25"),
        ),
        ({"cost": {"total": 1}}, RequestUsage(200)),
    ],
    ids=str,
)
def test_tokens_on_chat_completions(reported, expected):
    steps, _ = one_step(chunk("stop", content="Hi."), usage_chunk({"prompt_tokens": 200, **reported}))

    assert steps.usage == [expected]


def test_tokens_and_tier_on_responses():
    details = {"cached_tokens": 50, "cache_write_tokens": 70, "cache_write_tokens_details": {"ttl_12h_tokens": 9}}
    usage = {"input_tokens": 200, "input_tokens_details": details, "output_tokens": 40, "total_tokens": 240}
    search = event(type="response.output_item.done", item={"type": "web_search_call"})

    ending = event(type="response.completed", response={"usage": usage, "service_tier": "priority"})

    assert one_step(search, ending, wire="responses")[0].usage == [RequestUsage(200, 40, 50, 70, 9, 1, "priority")]


def test_tokens_speed_and_region_on_anthropics_messages():
    first = {"input_tokens": 80, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 70, "speed": "fast"}
    first |= {"cache_creation": {"ephemeral_1h_input_tokens": 9}, "inference_geo": "us", "service_tier": "standard"}
    last = {"output_tokens": 40, "input_tokens": None, "server_tool_use": {"web_search_requests": 2}}

    steps, _ = one_step(
        event(type="message_start", message={"usage": first}),
        event(type="message_delta", delta={"stop_reason": "end_turn"}, usage=last),
        wire="anthropic",
    )

    assert steps.usage == [RequestUsage(200, 40, 50, 70, 9, 2, "standard", "fast", "us")]


@pytest.mark.parametrize(
    ("base_url", "model", "usage", "factor"),
    [
        (OPENAI, "gpt-5.4", {"service_tier": "priority"}, "2"),
        (OPENAI, "gpt-5.4", {"service_tier": "flex"}, "0.5"),
        (OPENAI, "gpt-5.4", {"service_tier": "default"}, "1"),
        (CLAUDE, "claude-opus-5-5", {"speed": "fast"}, "2"),
        (CLAUDE, "claude-opus-5-5", {"region": "us"}, "1.1"),
        (CLAUDE, "claude-opus-5-5", {"region": "global", "service_tier": "standard", "speed": "standard"}, "1"),
    ],
)
def test_a_tier_a_speed_and_a_region_have_their_prices(base_url, model, usage, factor):
    assert cost(base_url, model, **usage) == cost(base_url, model) * Decimal(factor)


@pytest.mark.parametrize(("model", "factor"), [("gpt-5.4", "1.1"), ("gpt-4.1", "1")])
def test_openais_regional_hosts_cost_more_for_recent_models(model, factor):
    assert cost("https://eu.api.openai.com/v1", model) == cost(OPENAI, model) * Decimal(factor)


def test_cache_writes_and_searches_cost_more():
    assert cost(OPENAI, "gpt-5.6-sol", cache_written=50_000) > cost(OPENAI, "gpt-5.6-sol")
    short, long = (cost(CLAUDE, "claude-opus-5-5", cache_written=9, cache_written_long=each) for each in (0, 9))
    assert cost(CLAUDE, "claude-opus-5-5") < short < long
    assert cost(CLAUDE, "claude-opus-5-5", web_searches=2) - cost(CLAUDE, "claude-opus-5-5") == Decimal("0.02")


@pytest.mark.parametrize("usage", [{"service_tier": "scale"}, {"cache_written": 9, "cache_written_long": 9}], ids=str)
def test_a_surcharge_that_the_list_lacks_makes_the_cost_unknown_and_not_too_low(usage):
    assert cost(OPENAI, "gpt-5.6-sol", **usage) is None


def test_only_openrouters_own_figure_is_taken_for_dollars():
    assert cost(ROUTER, "anthropic/claude-sonnet-5.5", dollars="0.125") == Decimal("0.125")
    assert cost(OPENAI, "gpt-5.4", dollars="0.125") == cost(OPENAI, "gpt-5.4")


@pytest.mark.parametrize(
    ("base_url", "model", "fields", "marks", "has_key"),
    [
        (CLAUDE, "claude-sonnet-5-5", {"type": "anthropic"}, 2, False),
        (ROUTER, "anthropic/claude-sonnet-5.5", {}, 2, False),
        (ROUTER, "anthropic/claude-sonnet-5.5", {"wire_api": "responses"}, 1, False),
        (ROUTER, "qwen/qwen3-max", {}, 2, False),
        ("https://proxy.example/v1", "ours", {"base_model": "claude-sonnet-5-5"}, 2, False),
        ("https://api.mistral.ai/v1", "mistral-large-latest", {}, 0, True),
        (ROUTER, "openai/gpt-5.4", {}, 0, False),
        (OPENAI, "gpt-5.4", {}, 0, False),
    ],
)
def test_caching_is_asked_for_where_it_has_to_be(base_url, model, fields, marks, has_key):
    body = Endpoint(Provider(base_url=base_url, **fields), model).fields(Request("Help.", [Prompt("Hi.")]))

    assert (json.dumps(body).count("cache_control"), "prompt_cache_key" in body) == (marks, has_key)
