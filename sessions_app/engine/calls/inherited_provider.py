"""Giving a child session the provider that `configure` chose for a session above it. No I/O."""

from dataclasses import dataclass, replace

from sessions_app.agents import Agent, Provider


@dataclass(frozen=True)
class Choice:
    """An agent before and after a `configure` that changed its provider."""

    declared: Agent
    given: Agent

    def apply_to(self, child: Agent) -> Agent:
        """Return the child agent with the chosen provider.

        The address and the credentials are taken together, so no key goes to a host that it was not given for.
        """
        provider, own = self.given.provider, child.provider
        if not self._has_model_of(child):
            return replace(child, provider=provider, model=self.given.model)
        if provider and child.model != self.given.model:
            provider = replace(provider, base_model=own.base_model if own else None)
        if provider and own and own != self.declared.provider:  # the child's provider has settings for its own model
            provider = replace(
                provider,
                max_prompt_tokens=own.max_prompt_tokens or provider.max_prompt_tokens,
                prices={**provider.prices, **own.prices},
                body={**own.body, **provider.body} if _endpoint(own) == _endpoint(provider) else provider.body,
            )
        return replace(child, provider=provider)

    def _has_model_of(self, child: Agent) -> bool:
        """Whether the given provider can be expected to know the child's model by its name."""
        if _endpoint(child.provider) == _endpoint(self.given.provider):
            return True
        was_beside_parent = not child.provider or _endpoint(child.provider) == _endpoint(self.declared.provider)
        return was_beside_parent and self.given.model == self.declared.model


def _endpoint(provider: Provider | None) -> tuple[str, str] | None:
    return (provider.type, provider.base_url.rstrip("/")) if provider else None
