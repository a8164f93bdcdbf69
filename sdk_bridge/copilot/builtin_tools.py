"""The built-in tools of one loaded session: their sandbox policy, the check before each use, and their order."""

import json
import logging
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from .config import SessionConfig
from .confinement.file_tools import FILE_TOOLS, FileGuard
from .confinement.shell import StartScript, stop_commands
from .errors import JournalLost, RuntimeGone
from .events import Decision, PermissionRequest, Request, ToolUse
from .framing import Message
from .journal import Journal
from .process import unpacked_folders
from .runtime import Runtime

logger = logging.getLogger("layover")

REFUSED = "Denied by preToolUse hook: "  # the runtime's prefix for the error of a use that `before_use` refused


class Builtins:
    """Checks and starts uses of built-in tools. A file tool and a command run in the order of their approvals."""

    def __init__(
        self,
        runtime: Runtime,
        session_id: str,
        config: SessionConfig,
        journal: Journal,
        answer: Callable[[Request, Decision], None],
    ) -> None:
        self._runtime, self._session_id, self._config = runtime, session_id, config
        self._journal, self._answer = journal, answer
        access = config.access
        self._guard = FileGuard(access) if access else None
        self._script = None
        if access and access.confines_commands:
            assert runtime.protocol.has_sandbox, "An older CLI would ignore the policy."
            self._script = StartScript(runtime.process.folder / "shells" / session_id, access)
        self._queue: deque[PermissionRequest] = deque()
        self._running: dict[str, bool] = {}  # by the call's id: whether it has the folder's lock

    @property
    def queued(self) -> set[str]:
        """The ids of the permission requests that are approved, and queued behind earlier uses."""
        return {request.id for request in self._queue}

    def prepare(self) -> Message:
        """Write the start script for commands, and return the built-in tools' part of the session's configuration."""
        if not (access := self._config.access):
            return {}
        has_file_tools = not FILE_TOOLS.isdisjoint(self._config.builtin_tools)
        # For a path outside these directories, the runtime would ask twice: for the path, and then for the use.
        wire: Message = {"additionalDirectories": [str(path) for path in (*access.readable, *access.writable[1:])]}
        if has_file_tools or access.earlier_folders:
            wire["hooks"] = True
        if self._script:
            self._script.write({})
            own = [self._script.folder, *unpacked_folders()]
            wire["sandboxConfig"] = access.sandbox_config(self._runtime.process.folder, own)
            wire["shell"] = {"initScripts": [{"path": str(self._script.path), "shell": "bash"}]}
        return wire

    def set_variables(self, variables: Mapping[str, str]) -> None:
        """Give these environment variables to the confined commands that start from now on."""
        if self._script:
            self._runtime.raise_if_gone()
            if not (self._runtime.sessions_folder / self._session_id).is_dir():  # the sandbox mounts a file of it
                raise JournalLost
            self._script.write(variables)

    def raise_if_state_lost(self, end: Message) -> None:
        """Raise `RuntimeGone` if a command that has just ended may have lacked its start script or a runtime's file.

        The start script sets its variables, and the sandbox mounts the file. The runtime reports the lack of either as
        the command's own result.
        """
        output = str((end.get("result") or {}).get("content"))
        lacked_file = output.startswith("bwrap: ") and str(self._runtime.sessions_folder) in output
        if self._script and (lacked_file or not self._script.path.exists()):
            raise RuntimeGone("The Copilot runtime lost its state folder while a command ran.")

    def before_use(self, hook: Message) -> Message | None:
        """Answer the runtime's `preToolUse` hook, which comes before it reads a file or asks for a permission."""
        tool, given = hook.get("toolName", ""), hook.get("toolArgs")
        if not self._guard or self._config.declares(tool):
            return None
        if isinstance(given, str):  # old CLIs give the arguments as JSON text
            with suppress(ValueError):
                given = json.loads(given)
        arguments = self._guard.relocated(tool, given)
        if refusal := self._refusal(tool, arguments):
            return {"permissionDecision": "deny", "permissionDecisionReason": refusal}
        return None if arguments == given else {"modifiedArgs": arguments}

    def approve(self, request: PermissionRequest) -> None:
        self._queue.append(request)
        self._start_queued()

    def go_on(self, waiting: Collection[Request]) -> None:
        """Start the queued uses, if the journal shows that the earlier ones have ended or are asking for permission."""
        asking = {request.tool_call_id for request in waiting}
        self._running = {
            call: locks for call, locks in self._running.items() if self._journal.uses(call) and call not in asking
        }
        self._start_queued()

    def release_folder(self) -> None:
        """Release the folder's lock, so that commands can start again. Call it when the runtime is running no tool."""
        self._running.clear()
        if self._guard:
            self._guard.unlock()

    def stop_commands(self) -> None:
        if self._script:
            stop_commands(self._session_id, self._runtime.process.pid)

    def close(self) -> None:
        if self._guard:
            self._guard.close()
        if self._script:
            self._script.remove()

    def _start_queued(self) -> None:
        while self._queue:
            request = self._queue[0]
            use = next(iter(self._journal.uses(request.tool_call_id)), None)
            locks = bool(use and self._guard and self._guard.needs_lock(use.name))
            if (not locks) in self._running.values():
                return
            if not locks and self._guard:
                self._guard.unlock()
            self._queue.popleft()
            if not (refusal := use and self._refusal_now(use, request)):
                self._running[request.tool_call_id] = locks
            self._answer(request, Decision(approved=not refusal, reason=refusal or ""))

    def _refusal_now(self, use: ToolUse, request: PermissionRequest) -> str | None:
        """Check an approved use again just before it runs, and return why it is refused, or None.

        The hook's check may be days old. This one also covers the path as the runtime read it.
        """
        if not self._guard:
            return None
        asked = {"path": request.details.get("path") or request.details.get("fileName")}
        ways = (self._guard.relocated(use.name, each) for each in (use.arguments, asked))
        return next(filter(None, (self._refusal(use.name, arguments) for arguments in ways)), None)

    def _refusal(self, tool: str, arguments: Any) -> str | None:
        assert self._guard
        try:
            refusal = self._guard.refusal(tool, arguments)
        except OSError as error:
            refusal = f"The working folder cannot be used: {error}"
        if refusal:
            logger.warning("session=%s The built-in tool %s was refused: %s", self._session_id, tool, refusal)
        return refusal
