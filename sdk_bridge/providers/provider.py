"""A provider as users declare it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from .errors import Outage, ProviderError

REDACTED = "[redacted]"
SHORTEST_KEY = 12  # a shorter one is a placeholder such as "not-needed", and would match ordinary words
SECRET_NAME = re.compile("auth|cookie|credential|key|passw|secret|token", re.IGNORECASE)
PriceName = Literal["input", "output", "cache_read", "cache_write"]


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A model provider that the agent brings: OpenAI or a compatible server, Azure or Anthropic.

    api_key: the key, or a function that returns it. The function is called before every request.
    headers: added to every request.
    body: fields that are set in every request. A field that is None is removed.
    base_model: the model behind the agent's `model`, where that is the name of a deployment.
    prices: by model, in US dollars for a million tokens.
    """

    base_url: str
    type: Literal["openai", "azure", "anthropic"] = "openai"
    api_key: str | Callable[[], str] = field(default="", repr=False)
    wire_api: Literal["completions", "responses"] | None = None
    azure_api_version: str | None = None
    max_prompt_tokens: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    base_model: str | None = None
    prices: Mapping[str, Mapping[PriceName, float | Decimal]] = field(default_factory=dict, hash=False)

    def current_key(self) -> str:
        try:
            key = self.api_key() if callable(self.api_key) else self.api_key
        except Exception as error:  # such a function usually asks a token service, which may be down
            raise Outage(f"got no request, since the `api_key` function raised {error!r}") from None
        if not isinstance(key, str):
            raise ProviderError(f"got no request, since `api_key` gave {type(key).__name__} and not text")
        return key.strip()

    def secrets(self) -> Iterator[str]:
        """The key, unless a function gives it, and the credentials among the headers."""
        if isinstance(self.api_key, str):
            yield self.api_key
        yield from secrets_among(self.headers.items())


def secrets_among(named_values: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in named_values:
        if SECRET_NAME.search(name):
            yield value.strip().rpartition(" ")[2]  # without a scheme such as "Bearer"
