"""What the runtime is told about a session: its model, instructions, tools and working folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sdk_bridge.copilot.config import Provider, SessionConfig, ToolSpec
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.engine.calls.session_agent import SetUpFailed, ask_about
from sessions_app.engine.calls.user_code import UserCodeFailed, run_rule
from sessions_app.engine.errors import TurnFailure
from sessions_app.models import Session
from sessions_app.redaction import hide, hide_likely_keys_in

# The tools with which the model looks after a command that was approved and is still running.
SHELL_COMPANIONS = ("read_bash", "stop_bash")
FOLDER = "\n\nYour working folder is {}. Commands start there, and the file tools take absolute paths."


def session_config(agent: Agent, session: Session) -> SessionConfig:
    if not agent.provider and not options().GITHUB_TOKEN:
        raise TurnFailure(f"Agent {agent.name} has no provider, and this worker has no COPILOT_GITHUB_TOKEN.")
    builtin = (*agent.builtin_tools, *(SHELL_COMPANIONS if "bash" in agent.builtin_tools else ()))
    folder = _working_folder(agent, session) if builtin else None  # only built-in tools touch files
    return SessionConfig(
        model=agent.model,
        instructions=agent.instructions + (FOLDER.format(folder) if folder else ""),
        provider=_with_time_limit(agent.provider),
        tools=tuple(ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in agent.described_tools()),
        builtin_tools=builtin,
        working_directory=folder,
    )


def _working_folder(agent: Agent, session: Session) -> Path:
    if not agent.working_folder:
        return options().WORKSPACES.absolute() / str(session.id)
    folder: Path = ask_about(session, "working_folder", agent.working_folder, then=_existing_folder)
    return folder


def _existing_folder(value: Any) -> Path:
    """An empty one in place of a checkout would only mislead the model."""
    if not ((folder := Path(value)).is_absolute() and folder.is_dir()):
        raise SetUpFailed(f"It must give the absolute path of a folder that exists. {str(folder)!r} is none here.")
    return folder


def _with_time_limit(provider: Provider | None) -> Provider | None:
    return (
        replace(provider, api_key=KeyFunction(provider.api_key))
        if provider and callable(provider.api_key)
        else provider
    )


@dataclass(frozen=True)
class KeyFunction:
    """A user's function, run as their rules are. A class, so that two configurations with it can be equal."""

    function: Callable[[], str]

    def __call__(self) -> Any:
        try:
            key = run_rule(self.function)
        except UserCodeFailed as failure:
            hide_likely_keys_in(failure.error)
            raise failure.error if isinstance(failure.error, Exception) else failure from None
        hide([key] if isinstance(key, str) else [])
        return key
