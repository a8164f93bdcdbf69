"""The agent of one session: as it is declared, or as its `configure` gives it. Ask once for each piece of work.

A child whose own `configure` gives it no provider gets the one that `configure` gives the sessions above it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sdk_bridge.error_codes import CodedError
from sessions_app.agents import Agent, Provider, Refuse
from sessions_app.declarations import registry
from sessions_app.declarations.agent import HOOKS, Declaration
from sessions_app.declarations.checks import NO_PUBLIC_URL, check_agent
from sessions_app.engine.errors import code_of
from sessions_app.engine.jobs import UserCodeFailed, run_rule
from sessions_app.engine.requirements import ANY_TOOL, live_workers
from sessions_app.logs import logger
from sessions_app.models import Session
from sessions_app.redaction import hide, hide_likely_keys_in, safe_traceback

from .inherited_provider import Choice

# These are read where no `configure` runs, such as in a web process.
FIXED = ("name", "output_type", "serve_owners", "serve_remote", "serve_chat", "chat_tools", *HOOKS)


class SetUpFailed(CodedError):
    """One of the agent's functions raised, hung, or gave what cannot be used. Another try may go better."""


class Unusable(SetUpFailed):
    """`configure` returned something other than an agent that can work."""


def configured(agent: Declaration, session: Session) -> Any:
    """Return the session's agent, and redact its keys for the rest of this piece of work.

    Raises `Refuse` or `SetUpFailed`.
    """
    hide(agent.secrets_in_use())
    return _configured(agent, session)[0] if isinstance(agent, Agent) else agent


def _configured(declared: Agent, session: Session) -> tuple[Agent, Choice | None]:
    """Return a session's agent, and the provider that the nearest `configure` in it or above it chose, if any."""
    agent = declared
    if declared.configure:
        agent = ask_about(session, "configure", partial(declared.configure, declared), partial(_checked, declared))
    if agent.provider != declared.provider:
        return agent, Choice(declared, agent)
    choice = _choice_above(session)
    return choice.apply_to(agent) if choice else agent, choice


def _choice_above(session: Session) -> Choice | None:
    if not (parent := session.parent) or not parent.is_advanced:  # another program's session has no `configure`
        return None
    if declared := registry.find(parent.agent):
        return _configured(declared, parent)[1]
    elsewhere = [worker.agents[parent.agent] for worker in live_workers() if parent.agent in worker.agents]
    if not elsewhere or any(ANY_TOOL in entries for entries in elsewhere):
        raise SetUpFailed(
            f"The provider of {session.agent} may come from `configure` of the agent {parent.agent} above it, "
            "which this process does not declare. Declare both in the same workers."
        )
    return _choice_above(parent)


def ask_about(session: Session, name: str, function: Callable[[Session], Any], then: Callable[[Any], Any]) -> Any:
    """Call one of an agent's functions. It gets a copy of the row, so what it changes there reaches no tool."""
    try:
        return run_rule(partial(function, deepcopy(session)), then=then)
    except UserCodeFailed as failure:
        if isinstance(failure.error, Refuse):
            raise Refuse(failure.error.words) from None
        if name == "configure" and not isinstance(failure.error, SetUpFailed):  # it has declared none of its keys yet
            hide_likely_keys_in(failure.error)
        logger.error("session=%s `%s` failed:\n%s", session.id, name, safe_traceback(failure.error))
        cause = failure.error if isinstance(failure.error, SetUpFailed) else failure
        kind = Unusable if isinstance(cause, Unusable) else SetUpFailed
        raise kind(f"`{name}` of the agent {session.agent} failed: {cause}", code=code_of(failure.error)) from None


def _checked(declared: Declaration, agent: object) -> Agent:
    if not isinstance(agent, Agent):
        raise Unusable(f"It must return an Agent, or raise Refuse. It returned a {type(agent).__name__}.")
    faults = list(_faults(declared, agent))
    with suppress(AttributeError, TypeError):  # a field with the wrong type is already among the faults
        hide(agent.secrets_in_use())
    if faults:
        raise Unusable(" ".join(faults))
    return agent


def _faults(declared: Declaration, agent: Agent) -> Iterator[str]:
    for name in (name for name in FIXED if getattr(agent, name) != getattr(declared, name)):
        yield f"It cannot change `{name}`. Return `dataclasses.replace(agent, ...)`, and leave that as it is."
    messages = [message for message in check_agent(agent) if message.is_serious() or message.id == NO_PUBLIC_URL]
    yield from (f"{message.msg} {message.hint}" for message in messages)
    provider = None if messages or agent.provider == getattr(declared, "provider", None) else agent.provider
    if provider and provider.uses_machines_identity and not provider.is_key_omitted:
        yield "Its Azure provider has an empty `api_key`. To use this machine's identity, leave that field out."
    for sub_agent in () if messages else (source for source in agent.tools if isinstance(source, Agent)):
        if sub_agent not in registry.declarations():  # a child session is given only its agent's name
            yield f"The sub-agent {sub_agent.name} must be a declared agent, unchanged. Give it its own `configure`."


@dataclass(frozen=True)
class KeyFunction:
    """A user's `api_key` function, run under the time limit of a rule.

    It is a class so that two configurations with the same function compare equal.
    """

    function: Callable[[], str]

    def __call__(self) -> Any:
        try:
            key = run_rule(self.function)
        except UserCodeFailed as failure:
            hide_likely_keys_in(failure.error)
            raise failure.error if isinstance(failure.error, Exception) else failure from None
        hide([key] if isinstance(key, str) else [])
        return key


def with_limited_key(provider: Provider) -> Provider:
    """Return the provider, with its `api_key` function, if it has one, run as users' code under a time limit."""
    return replace(provider, api_key=KeyFunction(provider.api_key)) if callable(provider.api_key) else provider
