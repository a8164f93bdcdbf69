"""Finding the declared agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from .agents import Agent
from .conf import options
from .tool_sources import ToolDescription

_registered: list[Agent] = []


def declared() -> list[Agent]:
    return list(dict.fromkeys([*_registered, *_discover(options().AGENTS)]))


def find(name: str) -> Agent | None:
    return next((agent for agent in declared() if agent.name == name), None)


def find_tool(agent_name: str, name: str) -> ToolDescription | None:
    agent = find(agent_name)
    return agent.described_tool(name) if agent else None


@contextmanager
def registered(*agents: Agent) -> Iterator[None]:
    """Add agents to this process for a while. They come before discovered ones of the same name."""
    _registered[:0] = agents
    try:
        yield
    finally:
        for agent in agents:
            _registered.remove(agent)


@cache
def _discover(named_modules: tuple[str, ...]) -> list[Agent]:
    in_apps = [f"{app.name}.agents" for app in apps.get_app_configs() if module_has_submodule(app.module, "agents")]
    modules = [import_module(name) for name in (*in_apps, *named_modules)]
    # isinstance() would evaluate any lazy object that a module holds.
    return [value for module in modules for value in vars(module).values() if issubclass(type(value), Agent)]
