"""Computing a request's cost: from its provider's `prices`, the charge that it reports, or genai-prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import httpx

from .families import gpt_version
from .history import RequestUsage
from .provider import PriceName, Provider

MILLION = 1_000_000
MOST_DOLLARS = 10_000  # for one request. A higher figure is a fault.
OPENAI_REGION = re.compile(r"[a-z]{2}\.api\.openai\.com")
REGIONAL = Decimal("1.1")  # OpenAI's and Anthropic's factor for regional processing, which genai-prices lacks
DEARER_TIERS = {"priority", "fast", "ultrafast", "scale"}


def cost(provider: Provider | None, model: str, usage: RequestUsage) -> Decimal | None:
    """Return a request's cost in US dollars, or None if it is not known, as when the provider reports no tokens."""
    if not provider or not usage.input or usage.cached > usage.input:
        return None
    written = min(usage.cache_written, usage.input - usage.cached)  # some providers count a token as both
    usage = replace(usage, cache_written=written, cache_written_long=min(usage.cache_written_long, written))
    if prices := provider.prices.get(model) or provider.prices.get(provider.base_model or ""):
        return _own_cost(prices, usage)
    host, model = httpx.URL(provider.base_url).host, provider.base_model or model
    if host.endswith("openrouter.ai") and usage.dollars:
        return charged if (charged := Decimal(usage.dollars)).is_finite() and 0 <= charged < MOST_DOLLARS else None
    is_regional = usage.region == "us" or (OPENAI_REGION.fullmatch(host) and gpt_version(model) >= (5, 4))
    for seller in _sellers(provider, host):
        if listed := _listed_cost(seller, model, usage):
            return listed * REGIONAL if is_regional else listed
    return None


def _own_cost(prices: Mapping[PriceName, float | Decimal], usage: RequestUsage) -> Decimal:
    parts = [
        (usage.input - usage.cached - usage.cache_written, prices["input"]),
        (usage.cached, prices.get("cache_read", prices["input"])),
        (usage.cache_written, prices.get("cache_write", prices["input"])),
        (usage.output, prices["output"]),
    ]
    return sum((tokens * Decimal(str(price)) for tokens, price in parts), Decimal()) / MILLION


def _sellers(provider: Provider, host: str) -> list[dict[str, Any]]:
    """Return the provider filters to try in genai-prices, in order.

    An unknown host may run the model itself, so other providers' prices count only if `base_model` is set.
    """
    name = "azure" if provider.type == "azure" else "openai" if OPENAI_REGION.fullmatch(host) else ""
    seller = {"provider_id": name} if name else {"provider_api_url": provider.base_url}
    return [seller, {}] if provider.base_model else [seller]


def _listed_cost(seller: dict[str, Any], model: str, usage: RequestUsage) -> Decimal | None:
    """Return the cost by genai-prices, or None if that lacks the model or a surcharge that applies.

    For the models of a subscription, genai-prices gives 0.
    """
    price = _look_up(seller, model, usage)
    if usage.service_tier in DEARER_TIERS or usage.speed == "fast" or usage.cache_written_long:
        usual = replace(usage, service_tier="", speed="", cache_written_long=0)
        return None if price == _look_up(seller, model, usual) else price
    return price


def _look_up(seller: dict[str, Any], model: str, usage: RequestUsage) -> Decimal | None:
    import genai_prices  # it takes 0.3 s and 20 MB, which a web process need not spend

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
        cache_write_1h_tokens=usage.cache_written_long or None,
        web_searches=usage.web_searches or None,
    )
    context = {name: value for name in ("service_tier", "speed") if (value := getattr(usage, name))}
    with suppress(LookupError, ValueError):
        return genai_prices.calc_price(tokens, model, price_context=context, **seller).total_price
    return None
