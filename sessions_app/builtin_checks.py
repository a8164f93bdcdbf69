"""System checks of what an agent's built-in tools and skills need from the machine."""

from collections.abc import Iterator

from django.core import checks

from sdk_bridge.copilot.confinement.machine import why_unconfined

from .agents import Agent


def check_machine_for(agent: Agent) -> Iterator[checks.CheckMessage]:
    """Yield warnings, and no errors, since a machine that only serves the web needs none of this."""
    where = f"agent {agent.name}"
    if agent.confines_commands and (fault := why_unconfined(with_network=bool(agent.opened.hosts))):
        yield checks.Warning("A worker on this machine would run none of its commands.", fault, where, "layover.W008")
    if agent.confines_commands and "web_fetch" in agent.builtin_tools and not agent.opened.hosts:
        hint = 'Give it sandbox=Sandbox(hosts=[...]), or hosts=["*"] for every public host.'
        yield checks.Warning(
            "Beside `bash`, `web_fetch` reaches only its sandbox's hosts.", hint, where, "layover.W010"
        )
    for fault in skill_faults(agent):
        yield checks.Warning(fault, "A worker on this machine would fail its turns.", where, "layover.W009")


def skill_faults(agent: Agent) -> Iterator[str]:
    for folder in agent.skill_folders():
        if not folder.is_dir():
            yield f"The folder {folder} among its `skills` does not exist."
        elif not any(folder.glob("**/SKILL.md")):
            yield f"The folder {folder} among its `skills` has none. Give each a subfolder with a SKILL.md."
    if agent.skills and any(getattr(source, "name", None) == "skill" for source in agent.tools):
        yield "It has `skills`, so it cannot also have a tool named skill."
