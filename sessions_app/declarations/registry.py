"""Finding the declared agents and servers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from sessions_app.conf import options

from .agent import Agent, CopilotServer, Declaration

_registered: list[Declaration] = []
_last_change = object()


def version() -> object:
    """Return a cache key that changes whenever the declarations do."""
    return _last_change, options().AGENTS


def declarations() -> list[Declaration]:
    return list(dict.fromkeys([*_registered, *_discover(options().AGENTS)]))


def declared() -> list[Agent]:
    return [each for each in declarations() if isinstance(each, Agent)]


def servers() -> list[CopilotServer]:
    return [each for each in declarations() if isinstance(each, CopilotServer)]


def needs_runtime() -> bool:
    """Whether this site needs a runtime of its own. One that only watches servers does not."""
    return bool(declared() or not servers())


def find(name: str) -> Agent | None:
    return next((agent for agent in declared() if agent.name == name), None)


def find_declaration(name: str) -> Declaration | None:
    return next((each for each in declarations() if each.name == name), None)


@contextmanager
def registered(*agents: Declaration) -> Iterator[None]:
    """Add agents to this process for a while. They come before discovered ones of the same name."""
    global _last_change
    _registered[:0] = added = with_sub_agents(agents)
    _last_change = object()
    try:
        yield
    finally:
        for agent in added:
            _registered.remove(agent)
        _last_change = object()


def with_sub_agents(declarations: Iterable[Declaration]) -> list[Declaration]:
    """Return these declarations, followed by the agents among their tools, at any depth."""
    found = list(dict.fromkeys(declarations))
    for each in found:  # the list grows meanwhile
        tools = each.tools if isinstance(each.tools, list | tuple) else ()  # a system check reports anything else
        found.extend(source for source in tools if isinstance(source, Agent) and source not in found)
    return found


@cache
def _discover(named_modules: tuple[str, ...]) -> list[Declaration]:
    in_apps = [f"{app.name}.agents" for app in apps.get_app_configs() if module_has_submodule(app.module, "agents")]
    modules = [import_module(name) for name in (*in_apps, *named_modules)]
    # isinstance() would evaluate any lazy object that a module holds.
    values = (value for module in modules for value in vars(module).values())
    return with_sub_agents(value for value in values if issubclass(type(value), Declaration))
