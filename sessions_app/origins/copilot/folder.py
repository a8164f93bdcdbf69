"""A session's folder in an advance: where it is, what the model is told of it, and when its changes are stored."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any

from django.db import transaction

from sdk_bridge.copilot.confinement.machine import OPT_OUT, why_unconfined
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.events import Event
from sdk_bridge.copilot.protocol import Protocol
from sessions_app.agents import Agent
from sessions_app.declarations.sandbox import opens_too_much
from sessions_app.engine.calls.session_agent import SetUpFailed, ask_about
from sessions_app.engine.errors import TurnFailure
from sessions_app.features.workspaces import instructions, notices
from sessions_app.features.workspaces.access import access_for, secret_paths
from sessions_app.features.workspaces.local_copy import LocalCopy
from sessions_app.features.workspaces.variables import Variables
from sessions_app.features.workspaces.workspace import Fenced, Workspace
from sessions_app.models import Call, FolderNotice, Session, Turn

NOTICES_READ = 50
OLD_CLI = "The Copilot CLI {} cannot confine commands. Unset COPILOT_CLI_PATH to use the pinned one. " + OPT_OUT


def why_no_commands(agent: Agent, protocol: Protocol) -> str | None:
    """Return why this worker must not run the agent's commands, and how to mend that. None if it may."""
    if not agent.confines_commands:
        return None
    if not protocol.has_sandbox:
        return OLD_CLI.format(protocol.cli_version)
    return why_unconfined(with_network=bool(agent.opened.hosts))


class SessionFolder:
    """Ties a session's workspace to its conversation. `given` is for `Variables`."""

    def __init__(
        self, agent: Agent, session: Session, turn: Turn, protocol: Protocol, given: dict[str, str], fenced: Fenced
    ) -> None:
        self._agent, self._session = agent, session
        self._fault = why_no_commands(agent, protocol)
        copy = LocalCopy(session.id, _working_folder(agent, session))
        self.access = access_for(agent, copy, confines_commands=agent.confines_commands and not self._fault)
        hidden = [path for path in secret_paths() if copy.folder in path.parents]
        self.workspace = Workspace(turn, copy, hidden, Variables(session, agent.opened, given), fenced)
        self._notices: list[FolderNotice] = []
        self._awaited: set[str] = set()  # the ids of the calls whose changes are yet to be captured

    def open(self, loaded: Conversation | None) -> None:
        """Restore the folder. `loaded` is the session in this worker's runtime, if it is at the last checkpoint."""
        self.workspace.open(is_loaded=bool(loaded), goes_on=bool(loaded and loaded.before_model))
        self._notices = list(FolderNotice.objects.filter(session=self._session).order_by("-id")[:NOTICES_READ])
        self.access = self.access.with_earlier_folders(self.workspace.history.folders)

    def instructions(self) -> str:
        words = instructions.about_folder(self.access, is_own=self.workspace.copy.is_own)
        if self._agent.repo_instructions:
            words += instructions.of_repository(self.access)
        return words + notices.for_model(self._notices)

    def raise_unless_it_may_run(self, tool_names: Iterable[str]) -> None:
        if self._fault and "bash" in tool_names:
            raise TurnFailure(f"Agent {self._agent.name} cannot run a command. {self._fault}", code="no_sandbox")

    def refusal(self, approval: Call) -> str | None:
        """Return why an approved use must not run: the model asked for it before it heard that the files are wrong."""
        recent = takewhile(lambda each: each.code != FolderNotice.Code.REBUILT, self._notices)
        wrong = (each for each in recent if each.code == FolderNotice.Code.NOT_REBUILT)
        notice = next((each for each in wrong if each.created_at > approval.created_at), None)
        return f"It was not run. {notice.text} Look, and ask again if it is still right." if notice else None

    def prepare_for(self, commands: list[Call], conversation: Conversation) -> None:
        """Get ready for approved uses that may change files. Call `workspace.flush` before they are handed over."""
        if any(command.name == "bash" for command in commands):
            self.raise_unless_it_may_run(["bash"])
            conversation.builtins.set_variables(self.workspace.variables.values)
        edits = (command.arguments for command in commands if command.name == "edit")
        edited = [str(arguments.get("path")) for arguments in edits if isinstance(arguments, dict)]
        self.workspace.begin_commands(edited if len(edited) == len(commands) else ())
        self._awaited |= {command.tool_call_id for command in commands}

    def hear(self, events: list[Event]) -> None:
        """Capture the step's changes once its commands have ended. Call it before the recorder gets the events.

        The changes of commands that run side by side cannot be told apart, so a crash undoes them all together.
        """
        self.workspace.show_life()
        ended = {event.data.get("toolCallId", "") for event in events if event.type == "tool.execution_complete"}
        if not (ended := ended & self._awaited):
            return
        self._awaited -= ended
        if not self._awaited:
            self.workspace.capture()
        elif self.workspace.uncaptured or self.workspace.has_changes():
            self.workspace.uncaptured |= ended

    def capture_rest(self, conversation: Conversation) -> None:
        """Before a checkpoint, capture what `hear` has not: what commands in the background have written so far."""
        if conversation.left_background:
            conversation.builtins.stop_commands()
        if self._awaited or conversation.has_had_background:
            self.workspace.capture()

    def end_commands(self, conversation: Conversation) -> None:
        """Make the commands' changes final when the checkpoint commits. Call inside the checkpoint's transaction."""
        has_background = conversation.has_background and not conversation.left_background
        transaction.on_commit(partial(self.workspace.end_commands, has_background=has_background), robust=True)

    def keep_after_cancel(self) -> None:
        """Capture what a cancelled command had changed, for the recorder to store. Failing that, it is undone."""
        with suppress(Exception):
            self.workspace.capture()


def _working_folder(agent: Agent, session: Session) -> Path | None:
    if not agent.working_folder:
        return None
    folder: Path = ask_about(session, "working_folder", agent.working_folder, then=_existing_folder)
    return folder


def _existing_folder(value: Any) -> Path:
    """Check what `working_folder` gave. An empty folder in place of a missing checkout would only mislead the model."""
    if not isinstance(value, str | PathLike):
        raise SetUpFailed(f"It must give a folder's path, not {type(value).__name__}.")
    if not ((folder := Path(value)).is_absolute() and folder.is_dir()):
        raise SetUpFailed(f"It must give the absolute path of a folder that exists. {str(folder)!r} is none here.")
    if fault := opens_too_much(folder):
        raise SetUpFailed(fault)
    return folder.resolve()
