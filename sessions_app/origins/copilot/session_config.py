"""What the runtime is told about a session: its model, instructions, tools, skills and folder."""

from pathlib import Path

from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.confinement.access import Access
from sdk_bridge.copilot.protocol import Protocol
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.declarations.builtin_checks import skill_faults
from sessions_app.engine.calls.session_agent import with_limited_key
from sessions_app.engine.errors import TurnFailure
from sessions_app.redaction import storable

OLD_CLI = "The Copilot CLI {} cannot be given `skills`. Unset COPILOT_CLI_PATH to use the pinned one."


def require_model(agent: Agent) -> None:
    if not agent.provider and not options().GITHUB_TOKEN:
        raise TurnFailure(f"Agent {agent.name} has no provider, and this worker has no COPILOT_GITHUB_TOKEN.")


def session_config(agent: Agent, protocol: Protocol, access: Access | None, about_folder: str = "") -> SessionConfig:
    return SessionConfig(
        model=agent.model,
        instructions=agent.instructions + about_folder,
        provider=agent.provider and with_limited_key(agent.provider),
        tools=tuple(ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in agent.described_tools()),
        builtin_tools=agent.runtime_tools,
        access=access,
        skills=_skills(agent, protocol),
        redact=storable if agent.opened.env else None,
    )


def _skills(agent: Agent, protocol: Protocol) -> tuple[Path, ...]:
    """Return the folders of the agent's skills. The runtime would go on without one that is missing."""
    if agent.skills and not protocol.has_sandbox:
        raise TurnFailure(OLD_CLI.format(protocol.cli_version), code="skills")
    if fault := next(skill_faults(agent), None):
        raise TurnFailure(f"Agent {agent.name}: {fault}", code="skills")
    return tuple(agent.skill_folders())
