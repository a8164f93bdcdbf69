"""A provider as users declare it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from sdk_bridge.credentials import credentials_among, possible_credentials_among

from .errors import Outage, ProviderError

PriceName = Literal["input", "output", "cache_read", "cache_write"]


class _Omitted(str):
    """The type of the default `api_key`, which tells an omitted key from one that was given but is empty."""


NO_KEY = _Omitted()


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
    api_key: str | Callable[[], str] = field(default=NO_KEY, repr=False)
    wire_api: Literal["completions", "responses"] | None = None
    azure_api_version: str | None = None
    max_prompt_tokens: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    base_model: str | None = None
    prices: Mapping[str, Mapping[PriceName, float | Decimal]] = field(default_factory=dict, hash=False)

    @property
    def uses_machines_identity(self) -> bool:
        """Whether this is Azure with no credentials, where the runtime signs in with the machine's managed identity."""
        return self.type == "azure" and not (self.api_key or self.headers or self.body)

    @property
    def is_key_omitted(self) -> bool:
        return isinstance(self.api_key, _Omitted)

    def current_key(self) -> str:
        try:
            key = self.api_key() if callable(self.api_key) else self.api_key
        except Exception as error:  # such a function usually asks a token service, which may be down
            raise Outage(f"got no request, since the `api_key` function raised {error!r}") from None
        if not isinstance(key, str):
            raise ProviderError(f"got no request, since `api_key` gave {type(key).__name__} and not text")
        return key.strip()

    def secrets(self) -> Iterator[str]:
        """Yield the key, unless a function gives it, and the credentials in the URL, the headers and the body."""
        if isinstance(self.api_key, str):
            yield self.api_key
        yield from credentials_among([("", [self.base_url, self.headers, self.body])])

    def possible_secrets(self) -> Iterator[str]:
        """Yield every value to redact from the provider's own errors, except a key that a function gives."""
        yield from self.secrets()
        yield from possible_credentials_among([("", [self.base_url, self.headers])])
