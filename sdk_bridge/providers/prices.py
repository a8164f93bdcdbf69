"""What a request cost: by the provider's own `prices`, or else by those that the package genai-prices ships."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from .history import Usage
from .provider import Provider

MILLION = 1_000_000


def cost(provider: Provider | None, model: str, usage: Usage) -> Decimal | None:
    """In US dollars. None if it is not known, as when the provider reports no tokens."""
    if not provider or not usage.input or usage.cached + usage.cache_written > usage.input:
        return None
    if not (prices := provider.prices.get(model) or provider.prices.get(provider.base_model or "")):
        return _listed_cost(provider, model, usage)
    parts = [
        (usage.input - usage.cached - usage.cache_written, prices["input"]),
        (usage.cached, prices.get("cache_read", prices["input"])),
        (usage.cache_written, prices.get("cache_write", prices["input"])),
        (usage.output, prices["output"]),
    ]
    return sum((tokens * Decimal(str(price)) for tokens, price in parts), Decimal()) / MILLION


def _listed_cost(provider: Provider, model: str, usage: Usage) -> Decimal | None:
    """An unknown host may run the model itself. Only a `base_model` says that its maker's prices hold there.

    The list has no token prices for some models, such as those of a subscription, and then gives 0.
    """
    import genai_prices  # it takes 0.3 s and 20 MB, which a web process need not spend

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
    )
    seller: dict[str, Any] = (
        {"provider_id": "azure"} if provider.type == "azure" else {"provider_api_url": provider.base_url}
    )
    for where in [seller, {}] if provider.base_model else [seller]:
        with suppress(LookupError, ValueError):
            return genai_prices.calc_price(tokens, provider.base_model or model, **where).total_price or None
    return None
