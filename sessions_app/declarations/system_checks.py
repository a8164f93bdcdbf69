"""System checks of Layover's settings and agents. Each names the fault and its fix."""

from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from sessions_app.conf import options

from . import registry
from .agent import Agent
from .builtin_checks import check_machine_for
from .checks import NO_PUBLIC_URL, check_agent, check_names, check_output_type, check_server, check_source
from .host_checks import check_host


def check_configuration(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        options()
    except ImproperlyConfigured as error:
        hint = "Mend the LAYOVER setting or, on the standalone site, its LAYOVER_* variable."
        return [checks.Error(str(error), hint, id="layover.E001")]
    try:
        agents = registry.declared()
    except ModuleNotFoundError as error:
        hint = "Every module in AGENTS (LAYOVER_AGENTS), and what it imports, must be on the Python path."
        return [checks.Error(f"Cannot import the agents: {error}.", hint, id="layover.E002")]
    messages = list(check_names("agent", [each.name for each in registry.declarations()], None))
    for agent in agents:
        messages += (faults := list(check_agent(agent)))
        messages += check_output_type(agent)
        if not any(fault.id == "layover.E013" for fault in faults):
            messages += check_machine_for(agent)
    for server in registry.servers():
        messages += check_server(server)
    return [*messages, *_check_named_code(), *check_host(agents)]


def reasons_not_to_work() -> list[str]:
    return [str(fault) for fault in check_configuration() if fault.is_serious() or fault.id == NO_PUBLIC_URL]


def undescribable_tools(agent: Agent) -> list[str]:
    """Return the faults in the tools of an agent and its sub-agents that keep any turn from starting."""
    sources = [(source, f"agent {each.name}") for each in registry.with_sub_agents([agent]) for source in each.tools]
    messages = [message for source, where in sources for message in check_source(source, where)[1]]
    return [str(message) for message in messages if message.id in ("layover.E005", "layover.E006")]


def _check_named_code() -> Iterator[checks.CheckMessage]:
    named = [("API_AUTHENTICATION", path) for path in options().API_AUTHENTICATION]
    for key, path in [*named, *([("STAFF_SESSIONS", options().STAFF_SESSIONS)] if options().STAFF_SESSIONS else [])]:
        try:
            if not callable(import_string(path)):
                raise ImportError("it cannot be called")
        except ImportError as error:
            yield checks.Error(f"LAYOVER[{key!r}] names {path}: {error}.", "Give a dotted path.", id="layover.E001")
