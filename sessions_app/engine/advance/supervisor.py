"""Starting a worker's Copilot runtimes, and again when one has died. It has one for each `Reach`."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sdk_bridge.copilot.download import pinned_runtime
from sdk_bridge.copilot.errors import ProtocolMismatch
from sdk_bridge.copilot.runtime import Runtime
from sessions_app import models
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.engine.errors import TurnFailure, error_text
from sessions_app.models.fields import printable

logger = logging.getLogger("layover")


@dataclass(frozen=True)
class ActiveRuntime:
    runtime: Runtime
    record: models.Runtime
    cli_path: str


class Reach(Enum):
    """How an agent reaches the outside. Offline mode and the gateway are set for a whole runtime, not a session."""

    OFFLINE = auto()  # the gateway makes the only requests
    WEB = auto()  # the same, but `web_fetch` does not exist offline
    GITHUB = auto()
    AZURE_IDENTITY = auto()  # given no credentials for Azure, the runtime signs in with the machine's managed identity

    @classmethod
    def of(cls, agent: Agent) -> "Reach":
        if not (provider := agent.provider):
            return cls.GITHUB
        if provider.type == "azure" and not (provider.api_key or provider.headers or provider.body):
            return cls.AZURE_IDENTITY
        return cls.WEB if "web_fetch" in agent.builtin_tools else cls.OFFLINE

    def start(self) -> Runtime:
        if self is Reach.GITHUB:
            return Runtime(executable(), github_token=options().GITHUB_TOKEN)
        return Runtime(executable(), online=self is Reach.WEB, gateway=self is not Reach.AZURE_IDENTITY)


def executable() -> Path:
    path = options().COPILOT_CLI_PATH
    return Path(path).expanduser() if path else pinned_runtime(logger.warning)


class Supervisor:
    """Starts a runtime when it is first needed. One that was refused is not tried again."""

    def __init__(self, worker_name: Callable[[], str]) -> None:
        self._worker_name = worker_name
        self._lock = threading.Lock()
        self.running: dict[Reach, ActiveRuntime] = {}
        self._refusal = ""
        self.refused: models.Runtime | None = None  # the record of the last start, if that failed

    def current(self, agent: Agent) -> ActiveRuntime:
        reach = Reach.of(agent)
        with self._lock:
            if self._refusal:
                raise TurnFailure(self._refusal)
            if not (reach in self.running and self.running[reach].runtime.alive):
                self._stop(reach)
                self.running[reach] = self._start(reach)
            return self.running[reach]

    def stop(self) -> None:
        with self._lock:
            for reach in Reach:
                self._stop(reach)
            self._refusal = ""

    def _stop(self, reach: Reach) -> None:
        if active := self.running.pop(reach, None):
            active.runtime.close()

    def _start(self, reach: Reach) -> ActiveRuntime:
        try:
            runtime = reach.start()
        except ProtocolMismatch as mismatch:
            self.refused = self._record(mismatch.cli_version, mismatch.reported, refusal=str(mismatch))
            self._refusal = str(mismatch)
            raise TurnFailure(self._refusal) from mismatch
        except Exception as error:
            cause = error_text(error) or type(error).__name__
            if not (self.refused and self.refused.refusal == cause):  # one record, however often it is tried
                self.refused = self._record("", None, refusal=cause)
            raise
        self.refused = None
        try:
            version = runtime.protocol.version
            record = self._record(runtime.protocol.cli_version, version, negotiated=version)
            return ActiveRuntime(runtime, record, options().COPILOT_CLI_PATH)
        except BaseException:
            runtime.close()
            raise

    def _record(
        self, cli_version: str, reported: object, negotiated: int | None = None, refusal: str = ""
    ) -> models.Runtime:
        return models.Runtime.objects.create(
            worker=self._worker_name(),
            cli_version=printable(cli_version),
            reported_protocol=reported,
            negotiated_protocol=negotiated,
            refusal=refusal,
        )
