import json
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import OperationalError
from django.utils import timezone

from sdk_bridge.providers import prices
from sdk_bridge.providers.history import RequestUsage
from sdk_bridge.testing import Stop, call, in_order
from sessions_app import engine
from sessions_app.agents import Provider
from sessions_app.engine.db.statements import execute
from sessions_app.models import Entry, Session
from tests.support.book import TASK, Reader
from tests.support.console import CONSOLE, words
from tests.support.models import chunk, raw_provider, streamed, usage_chunk
from tests.support.rows import fresh, user_with
from tests.support.shop import agent_with, past, sub_agent
from tests.support.zombie import Zombie

pytestmark = pytest.mark.both_databases

PRICES = {"input": 2.5, "output": 10}


def billed(layover):
    read, written = map(sum, zip(*layover.model.billed, strict=True))
    return len(layover.model.billed), read, written


def counted(usage):
    return usage.requests, usage.input_tokens, usage.output_tokens


@pytest.mark.every_wire
def test_usage_is_what_the_model_billed_with_pieces_corrections_summaries_and_children(layover, declare, start, wire):
    layover.model.default = reader = Reader(pages=12)
    layover.model.script(*[reader] * 14, prompt=TASK)
    priced = {"base_model": "priced", "prices": {"priced": PRICES}}
    grandchild = declare(replace(reader.agent, description="-"), max_prompt_tokens=8000, **priced)
    child = declare(sub_agent("child", grandchild), **priced)
    task = layover.model.script(call("reader", message=TASK), "Read.")

    turn = start(
        declare(agent_with(child, output_type=int), **priced),
        call("child", message=task),
        Stop("length", "Pro"),
        "se.",
        "7",
        "7",
    )

    assert (turn.parsed, reader.summaries > 0) == (7, True)
    assert counted(turn.usage) == counted(engine.usage()) == billed(layover)
    assert turn.usage.cost == (Decimal("2.5") * turn.usage.input_tokens + 10 * turn.usage.output_tokens) / 10**6
    assert sum(engine.usage(agent=name).requests for name in ("shop", "child", "reader")) == turn.usage.requests


def test_the_request_of_a_worker_that_lost_its_lease_counts(layover, monkeypatch):
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.FLUSH_SECONDS", 600)
    session = engine.start_session(layover.use(agent_with()), layover.model.script("Hello."))
    with Zombie() as zombie:
        zombie.freeze_before_commit(str(session.id))
        layover.worker.perform("layover.advance", session.id)

    assert counted(session.turns.get().usage) == billed(layover)
    assert (len(layover.model.billed), len(session.messages())) == (2, 2)


@pytest.mark.parametrize("failures", [1, 3], ids=["the checkpoint's", "and its recovery's, and one more"])
def test_usage_survives_a_failed_transaction(layover, shop, monkeypatch, failures):
    def fail_after_storing(*statements):
        execute(*statements)
        if len(layover.model.requests) == 2 and any("usage" in values for _, values in statements) and next(left, None):
            raise OperationalError("the database restarted")

    left = iter([True] * failures)
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.FLUSH_SECONDS", 600)
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.execute", fail_after_storing)
    monkeypatch.setattr("sessions_app.engine.log.execute", fail_after_storing)
    session = engine.start_session(layover.use(shop.agent), layover.model.script(call("look", value="a"), "Found."))

    with suppress(OperationalError):
        layover.work()
    Session.objects.exclude(lease_until=None).update(lease_until=past())
    layover.pass_time(timedelta(minutes=5))

    assert (session.turns.get().output, len(layover.model.billed), list(left)) == ("Found.", 3, [])
    assert counted(session.turns.get().usage) == billed(layover)


def test_the_thinking_that_gemini_counts_only_in_its_total_is_paid_for(layover, declare, start):
    tokens = {"prompt_tokens": 200, "completion_tokens": 40, "total_tokens": 1200}
    with raw_provider(streamed(chunk("stop", content="Hi."), usage_chunk(tokens))) as provider:
        turn = start(declare(agent_with(), "m", base_url=provider.url, prices={"m": {"input": 2, "output": 10}}))

    assert (turn.usage.output_tokens, turn.usage.cost) == (1000, Decimal("0.0104"))


def test_a_tier_a_region_and_cache_writes_reach_a_turns_cost(layover, declare, start, route_to):
    tokens = {"prompt_tokens": 9000, "completion_tokens": 40, "prompt_tokens_details": {"cache_write_tokens": 8000}}
    with raw_provider(streamed(chunk("stop", content="Hi."), usage_chunk(tokens, service_tier="priority"))) as provider:
        route_to(provider)
        where = {"base_url": "https://eu.api.openai.com/v1", "wire_api": "completions"}
        turn = start(declare(agent_with(), "gpt-5.6-sol", **where))

    usual = prices.cost(Provider(base_url=OPENAI), "gpt-5.6-sol", RequestUsage(9000, 40, cache_written=8000))
    assert turn.usage.cost == usual * Decimal("2.2")


def test_claude_through_openrouter_reads_its_conversation_from_the_cache(layover, shop, declare, start, route_to):
    def reply(handler):
        """Bill as Anthropic does: what comes before a mark is written to the cache, and read from it next time."""
        messages = provider.bodies[-1]["messages"]
        marked = max((at + 1 for at, each in enumerate(messages) if "cache_control" in json.dumps(each)), default=0)
        details = {"cached_tokens": 2000 * in_cache[-1], "cache_write_tokens": 2000 * (marked - in_cache[-1])}
        in_cache.append(marked)
        made = {"index": 0, "id": f"call_{len(in_cache)}", "function": {"name": "look", "arguments": '{"value": "a"}'}}
        said = chunk("tool_calls", tool_calls=[made]) if len(provider.bodies) < 20 else chunk("stop", content="Done.")
        tokens = {"prompt_tokens": 2000 * len(messages), "completion_tokens": 50, "prompt_tokens_details": details}
        streamed(said, usage_chunk(tokens))(handler)

    in_cache, model, router = [0], "anthropic/claude-sonnet-4.6", "https://openrouter.ai/api/v1"
    with raw_provider(reply) as provider:
        route_to(provider)
        turn = start(declare(shop.agent, model, base_url=router))

    uncached = prices.cost(Provider(base_url=router), model, RequestUsage(turn.usage.input_tokens // 20, 50)) * 20
    assert (turn.usage.requests, turn.usage.cost < uncached / 4) == (20, True)


@pytest.mark.parametrize("wire", ["anthropic"])
def test_a_reply_that_breaks_off_counts_with_the_tokens_that_were_reported(layover, declare, start):
    turn = start(declare(agent_with()), in_order(Stop("disconnect", "Hel"), "Hello."))
    layover.pass_time(timedelta(seconds=10))

    assert (fresh(turn).output, counted(turn.usage)[:2]) == ("Hello.", billed(layover)[:2])


def test_a_provider_that_reports_no_tokens_has_an_unknown_cost(layover, declare, start):
    with raw_provider(streamed(chunk("stop", content="Hi."))) as provider:
        turn = start(declare(agent_with(), "m", base_url=provider.url, prices={"m": PRICES}))

    assert (turn.usage.requests, turn.usage.cost) == (1, None)


def test_an_unknown_price_is_never_shown_as_zero(layover, declare, start, api, admin_client):
    unknown = start(declare(agent_with(), "m"), "Hi.")
    assert "cost unknown" in words(admin_client.get(CONSOLE))
    assert "layover_recent_cost_dollars{" not in api.get("/metrics").text
    known = start(declare(agent_with(), "m", prices={"m": {"input": 0, "output": 1000}}), "Hi.")

    assert [(each.cost, each.known_cost) for each in (unknown.usage, known.usage, engine.usage())] == [
        (None, 0),
        (Decimal("0.001"), Decimal("0.001")),
        (None, Decimal("0.001")),
    ]
    assert [
        api.get(f"/api/v1/sessions/{each.session_id}").json()["turns"][0]["usage"]["cost"] for each in (unknown, known)
    ] == [None, "0.001"]
    assert "1 out, $0.0010" in words(admin_client.get(f"{CONSOLE}session/{known.session_id}/change/"))
    assert "2 out, $0.0010 and 1 request of unknown cost" in words(admin_client.get(CONSOLE))
    metrics = api.get("/metrics").text
    assert 'layover_recent_cost_dollars{agent="shop"} 0.001' in metrics
    assert 'layover_recent_model_requests{agent="shop",price="unknown"} 1.0' in metrics
    assert 'layover_recent_tokens{agent="shop",direction="output"} 2.0' in metrics


def test_usage_is_summed_by_agent_owner_metadata_and_time(layover, api):
    ana, now = user_with(), timezone.now()
    old = layover.run(agent_with(), owner=ana, metadata={"tenant": "acme"})
    Entry.objects.filter(turn=old).update(created_at=now - timedelta(days=40))
    layover.run(agent_with(), metadata={"tenant": "acme"})
    layover.run(sub_agent("other"), owner=ana, metadata={"tenant": "globex"})
    since = now - timedelta(days=30)

    for count, filters in [
        (3, {}),
        (2, {"agent": "shop"}),
        (2, {"owner": ana.pk}),
        (2, {"metadata": {"tenant": "acme"}}),
        (1, {"metadata": {"tenant": "acme"}, "since": since}),
        (1, {"until": since}),
        (0, {"agent": "other", "until": since}),
    ]:
        query = {**filters, **{f"metadata.{key}": value for key, value in filters.get("metadata", {}).items()}}
        query.pop("metadata", None)
        assert engine.usage(**filters).requests == api.get("/api/v1/usage", query).json()["requests"] == count
    assert (engine.usage(owner=ana).requests, engine.usage(owner=None).requests, engine.usage(agent="nobody").cost) == (
        2,
        1,
        0,
    )


OPENAI, CLAUDE = "https://api.openai.com/v1", "https://api.anthropic.com"


@pytest.mark.parametrize(
    ("model", "fields", "dollars"),
    [
        ("gpt-4o-2024-08-06", {"base_url": OPENAI}, "0.0325"),
        ("claude-sonnet-4-5", {"base_url": CLAUDE, "type": "anthropic"}, "0.04035"),
        ("support-eu", {"base_url": "https://models.example", "type": "azure", "base_model": "gpt-4o"}, "0.0325"),
        ("fast", {"base_url": "https://proxy.example/v1", "base_model": "gpt-4o-2024-08-06"}, "0.0325"),
        ("gpt-4o", {"base_url": "https://proxy.example/v1"}, None),
        ("gpt-4.1", {"base_url": "https://api.githubcopilot.com"}, None),
        ("not-a-model", {"base_url": OPENAI}, None),
        ("gpt-4o", {"base_url": OPENAI, "prices": {"gpt-4o": {"input": 1, "output": 0, "cache_read": 0.1}}}, "0.0082"),
        ("m", {"base_url": OPENAI, "prices": {"other": PRICES}}, None),
    ],
)
def test_prices(model, fields, dollars):
    usage = RequestUsage(input=10_000, output=1000, cached=2000, cache_written=1000)

    assert prices.cost(Provider(**fields), model, usage) == (dollars and Decimal(dollars))
