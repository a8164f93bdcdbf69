"""System checks of what an agent's built-in tools and skills need from the machine."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.core import checks

from sdk_bridge.copilot.confinement.machine import why_unconfined
from sdk_bridge.copilot.confinement.shell import LOOPBACK
from sessions_app.conf import options

from .agent import Agent


def check_machine_for(agent: Agent) -> Iterator[checks.CheckMessage]:
    """Warn of what this machine lacks for an agent's built-in tools and skills, and of a risky sandbox.

    None is an error, since a machine that only serves the web needs none of this.
    """
    where = f"agent {agent.name}"
    if agent.confines_commands and (fault := why_unconfined(with_network=bool(agent.opened.hosts))):
        yield checks.Warning("A worker on this machine would run none of its commands.", fault, where, "layover.W008")
    if agent.confines_commands and "web_fetch" in agent.builtin_tools and not agent.opened.hosts:
        hint = 'Give it sandbox=Sandbox(hosts=[...]), or hosts=["*"] for every public host.'
        yield checks.Warning(
            "Beside `bash`, `web_fetch` reaches only its sandbox's hosts.", hint, where, "layover.W010"
        )
    for path in (path for path in agent.opened.read if not Path(path).exists()):
        hint = "On this machine, its commands and file tools go without it."
        yield checks.Warning(f"{path} among its sandbox's `read` does not exist.", hint, where, "layover.W011")
    for host in sorted(set(agent.opened.hosts) & _own_hosts()):
        fault = f"{host} among its sandbox's `hosts` opens every port there, also the site's, database's or broker's."
        yield checks.Warning(fault, "Serve what it needs from another host.", where, "layover.W012")
    for fault in skill_faults(agent):
        yield checks.Warning(fault, "A worker on this machine would fail its turns.", where, "layover.W009")


def _own_hosts() -> set[object]:
    urls = (getattr(settings, "CELERY_BROKER_URL", None), options().STREAM_REDIS_URL)
    brokers = (urlsplit(url).hostname for url in urls if isinstance(url, str))
    return {*LOOPBACK, "::1", *brokers, *(database.get("HOST") for database in settings.DATABASES.values())}


def skill_faults(agent: Agent) -> Iterator[str]:
    for folder in agent.skill_folders():
        if not folder.is_dir():
            yield f"The folder {folder} among its `skills` does not exist."
        elif not any(folder.glob("**/SKILL.md")):
            yield f"The folder {folder} among its `skills` has none. Give each a subfolder with a SKILL.md."
    if agent.skills and any(getattr(source, "name", None) == "skill" for source in agent.tools):
        yield "It has `skills`, so it cannot also have a tool named skill."
