"""Starting a worker's Copilot runtimes, and again when one dies. Each `NetworkMode` has one, or more as they fill."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from sdk_bridge.copilot.download import pinned_runtime
from sdk_bridge.copilot.errors import PROTOCOL_REFUSED, ProtocolMismatch
from sdk_bridge.copilot.runtime import Runtime
from sessions_app import models
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.engine.errors import TurnFailure, code_of, error_text
from sessions_app.logs import logger
from sessions_app.models import printable

# For one runtime. Each session takes four of the usual 1,024 open files, and makes the next slower to load.
MOST_SESSIONS = 128
SPARE_SECONDS = 60.0  # after which a further runtime that has no session is stopped


@dataclass(eq=False)
class ActiveRuntime:
    runtime: Runtime
    record: models.Runtime
    cli_path: str
    mode: "NetworkMode"
    advancing: list[str] = field(default_factory=list)  # ids of sessions, which may be yet to be loaded
    used_at: float = field(default_factory=time.monotonic)

    @property
    def sessions(self) -> set[str]:
        return {*self.advancing, *self.runtime.sessions}


class NetworkMode(Enum):
    """How an agent reaches the outside. Offline mode and the gateway are set for a whole runtime, not a session."""

    OFFLINE = auto()  # the gateway makes the only requests
    WEB = auto()  # the same, but `web_fetch` does not exist offline
    GITHUB = auto()
    AZURE_IDENTITY = auto()  # given no credentials for Azure, the runtime signs in with the machine's managed identity

    @classmethod
    def of(cls, agent: Agent) -> "NetworkMode":
        if not (provider := agent.provider):
            return cls.GITHUB
        if provider.uses_machines_identity:
            return cls.AZURE_IDENTITY
        return cls.WEB if "web_fetch" in agent.builtin_tools else cls.OFFLINE

    def start(self) -> Runtime:
        if self is NetworkMode.GITHUB:
            return Runtime(executable(), github_token=options().GITHUB_TOKEN)
        return Runtime(executable(), online=self is NetworkMode.WEB, gateway=self is not NetworkMode.AZURE_IDENTITY)


def executable() -> Path:
    path = options().COPILOT_CLI_PATH
    return Path(path).expanduser() if path else pinned_runtime(logger.warning)


class Supervisor:
    """Starts a runtime when it is first needed. One that was refused is not tried again."""

    def __init__(self, worker_name: Callable[[], str]) -> None:
        self._worker_name = worker_name
        self._lock = threading.Lock()  # for `running`. Its holder waits for nothing.
        self._starting = {mode: threading.Lock() for mode in NetworkMode}
        self.running: list[ActiveRuntime] = []
        self._refusal = ""
        self.refused: models.Runtime | None = None  # the record of the last start, if that failed

    @contextmanager
    def place_for(self, agent: Agent, session_id: str) -> Iterator[ActiveRuntime]:
        """Hold a place in the runtime that has the session loaded, or else in the oldest that has room.

        Only the sessions that fit no running runtime wait for one to start.
        """
        mode = NetworkMode.of(agent)
        if not (active := self._enter(mode, session_id)):
            with self._starting[mode]:  # guard: one thread starts a runtime
                active = self._enter(mode, session_id) or self._enter_new(mode, session_id)
        try:
            yield active
        finally:
            active.used_at = time.monotonic()
            active.advancing.remove(session_id)

    def stop_spare(self) -> None:
        """Stop the further runtimes that are empty and idle, since only that gives their memory back."""

        def is_spare(active: ActiveRuntime) -> bool:
            first = next(each for each in self.running if each.mode is active.mode)
            return active is not first and not active.sessions and time.monotonic() - active.used_at > SPARE_SECONDS

        self._stop(is_spare)

    def stop(self) -> None:
        """Stop every runtime, also one that is just starting."""
        with ExitStack() as stack:
            for starting in self._starting.values():
                stack.enter_context(starting)
            self._stop(lambda active: True)
            self._refusal = ""

    def _enter(self, mode: NetworkMode, session_id: str) -> ActiveRuntime | None:
        """Take a place in a running runtime. None if there is none."""
        if self._refusal:
            raise TurnFailure(self._refusal, code=PROTOCOL_REFUSED)
        self._stop(lambda active: active.mode is mode and not active.runtime.alive)
        with self._lock:
            sessions = {each: each.sessions for each in self.running if each.mode is mode}
            fitting = [each for each in sessions if session_id in sessions[each]]
            fitting += [each for each in sessions if len(sessions[each]) < MOST_SESSIONS]
            if not fitting:
                return None
            fitting[0].advancing.append(session_id)
            return fitting[0]

    def _enter_new(self, mode: NetworkMode, session_id: str) -> ActiveRuntime:
        active = self._start(mode)
        active.advancing.append(session_id)
        with self._lock:
            self.running.append(active)
        return active

    def _stop(self, is_unwanted: Callable[[ActiveRuntime], bool]) -> None:
        with self._lock:
            unwanted = list(filter(is_unwanted, self.running))
            self.running = [each for each in self.running if each not in unwanted]
        for active in unwanted:
            active.runtime.close()

    def _start(self, mode: NetworkMode) -> ActiveRuntime:
        try:
            runtime = mode.start()
        except ProtocolMismatch as mismatch:
            self.refused = self._record(mismatch.cli_version, mismatch.reported, error=mismatch)
            self._refusal = str(mismatch)
            raise TurnFailure(self._refusal, code=PROTOCOL_REFUSED) from mismatch
        except Exception as error:
            # A cause gets one record, however often it is tried.
            if not (self.refused and self.refused.refusal_code == code_of(error)):
                self.refused = self._record("", None, error=error)
            raise
        self.refused = None
        try:
            version = runtime.protocol.version
            record = self._record(runtime.protocol.cli_version, version, negotiated=version)
            return ActiveRuntime(runtime, record, options().COPILOT_CLI_PATH, mode)
        except BaseException:
            runtime.close()
            raise

    def _record(
        self, cli_version: str, reported: object, negotiated: int | None = None, error: Exception | None = None
    ) -> models.Runtime:
        return models.Runtime.objects.create(
            worker=self._worker_name(),
            cli_version=printable(cli_version),
            reported_protocol=reported,
            negotiated_protocol=negotiated,
            refusal=(error_text(error) or type(error).__name__) if error else "",
            refusal_code=code_of(error) if error else "",
        )
