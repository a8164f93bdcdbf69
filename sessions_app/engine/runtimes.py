"""This process's one Copilot runtime."""

import logging
import os
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

from sdk_bridge.copilot.download import pinned_runtime
from sdk_bridge.copilot.errors import ProtocolMismatch
from sdk_bridge.copilot.runtime import Runtime
from sessions_app import models, registry
from sessions_app.conf import options
from sessions_app.models.fields import printable

from .errors import TurnFailure

logger = logging.getLogger("layover")


@dataclass(frozen=True)
class Met:
    runtime: Runtime
    record: models.Runtime
    cli_path: str


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def executable() -> Path:
    path = options().COPILOT_CLI_PATH
    return Path(path).expanduser() if path else pinned_runtime(logger.warning)


class Supervisor:
    """Starts the runtime when it is first needed, and again after it has died. A refusal is final."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.met: Met | None = None
        self._refusal = ""

    def current(self) -> Met:
        with self._lock:
            if self._refusal:
                raise TurnFailure(self._refusal)
            if not (self.met and self.met.runtime.alive):
                self._stop()
                self.met = self._start()
            return self.met

    def stop(self) -> None:
        with self._lock:
            self._stop()
            self._refusal = ""

    def _stop(self) -> None:
        met, self.met = self.met, None
        if met:
            met.runtime.close()

    def _start(self) -> Met:
        needs_github = any(agent.provider is None for agent in registry.declared())
        try:
            runtime = Runtime(executable(), github_token=options().GITHUB_TOKEN if needs_github else "")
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
