"""This process's Copilot runtimes: one for each way in which its agents reach the outside."""

import logging
import os
import socket
import threading
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sdk_bridge.copilot.download import pinned_runtime
from sdk_bridge.copilot.errors import ProtocolMismatch
from sdk_bridge.copilot.runtime import Runtime
from sessions_app import models
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.models.fields import printable

from .errors import TurnFailure

logger = logging.getLogger("layover")


@dataclass(frozen=True)
class Met:
    runtime: Runtime
    record: models.Runtime
    cli_path: str


class Reach(Enum):
    """The gateway takes all of a runtime's model requests, and offline mode holds for all of its sessions."""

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


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def executable() -> Path:
    path = options().COPILOT_CLI_PATH
    return Path(path).expanduser() if path else pinned_runtime(logger.warning)


class Supervisor:
    """Starts a runtime when it is first needed, and again after it has died. A refusal is final."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.running: dict[Reach, Met] = {}
        self._refusal = ""

    def current(self, agent: Agent) -> Met:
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
        if met := self.running.pop(reach, None):
            met.runtime.close()

    def _start(self, reach: Reach) -> Met:
        try:
            runtime = reach.start()
        except ProtocolMismatch as mismatch:
            _record(mismatch.cli_version, mismatch.reported, refusal=str(mismatch))
            self._refusal = str(mismatch)
            raise TurnFailure(self._refusal) from mismatch
        try:
            version = runtime.protocol.version
            return Met(
                runtime, _record(runtime.protocol.cli_version, version, negotiated=version), options().COPILOT_CLI_PATH
            )
        except BaseException:
            runtime.close()
            raise


def _record(cli_version: str, reported: object, negotiated: int | None = None, refusal: str = "") -> models.Runtime:
    return models.Runtime.objects.create(
        worker=worker_name(),
        cli_version=printable(cli_version),
        reported_protocol=reported,
        negotiated_protocol=negotiated,
        refusal=refusal,
    )


supervisor = Supervisor()
