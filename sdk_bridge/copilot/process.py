"""The CLI's subprocess, with a private folder, a minimal environment, and cleanup even after a crash."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from sdk_bridge.reaper import Reaper

from .confinement.machine import search_path
from .download import cache_folder
from .errors import RuntimeGone

FLAGS = ["--headless", "--no-auto-update", "--no-auto-login", "--log-level", "error"]
INHERITED = {"LANG", "TZ", "HTTP_PROXY", "HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"}
TOKEN_VARIABLE = "COPILOT_SDK_AUTH_TOKEN"
# Offline mode requires a default provider. Every session has its own, so this one is a dummy.
OFFLINE = {
    "COPILOT_OFFLINE": "true",
    "COPILOT_PROVIDER_BASE_URL": "http://127.0.0.1:0",
    "COPILOT_MODEL": "none",
}


class Process:
    def __init__(self, executable: Path, github_token: str, online: bool, *, port: int = 0, token: str = "") -> None:
        """Start the CLI on stdio, or with a `port` as a loopback server that requires `token`."""
        self.folder = Path(tempfile.mkdtemp(prefix="layover-runtime-")).resolve()
        self._log = self.folder / "stderr"
        state = self.folder / ".copilot"
        self.sessions_folder = state / "session-state"
        self._reaper = Reaper("COPILOT_HOME", str(state), str(self.folder))
        try:
            with self._log.open("wb") as log:
                self._cli = subprocess.Popen(
                    [
                        executable.absolute(),
                        *FLAGS,
                        *(["--port", str(port)] if port else ["--stdio"]),
                        *(["--auth-token-env", TOKEN_VARIABLE] if github_token else []),
                    ],
                    cwd=tempfile.mkdtemp(dir=self.folder),
                    env=_environment(state, github_token, online)
                    | ({"COPILOT_CONNECTION_TOKEN": token} if port else {}),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,  # so that Ctrl-C reaches the client alone
                )
        except OSError as error:
            self._reaper.reap()
            raise RuntimeGone(f"Cannot start the Copilot CLI at {executable}: {error.strerror}.") from error
        self.pid = self._cli.pid
        self.stdin, self.stdout = cast(IO[bytes], self._cli.stdin), cast(IO[bytes], self._cli.stdout)

    @property
    def intact(self) -> bool:
        return self._cli.poll() is None and self._log.exists()

    def stderr_tail(self) -> str:
        with suppress(OSError):
            return self._log.read_text(errors="replace")[-500:].strip()
        return ""

    def stop(self) -> None:
        """Kill the CLI and remove its private folder, where nothing is worth a graceful shutdown."""
        self._cli.kill()
        self._cli.wait()
        self._reaper.reap()


def unpacked_folders() -> list[Path]:
    """Return the folders where the CLIs unpacked their bundled programs, such as the ripgrep behind `grep`."""
    patterns = ("home/.cache/copilot/pkg", "*/unpacked/.cache/copilot/pkg")
    return [folder.resolve() for pattern in patterns for folder in cache_folder().glob(pattern)]


def _environment(state: Path, github_token: str, online: bool) -> dict[str, str]:
    home = cache_folder() / "home"  # the CLI unpacks itself here, once
    home.mkdir(parents=True, exist_ok=True)
    no_proxy = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
    return {
        **{name: value for name, value in os.environ.items() if name.upper() in INHERITED},
        **({TOKEN_VARIABLE: github_token} if github_token else {} if online else OFFLINE),
        "NO_PROXY": ",".join(filter(None, [no_proxy, "localhost", "127.0.0.1"])),
        "PATH": search_path(),
        "HOME": str(home),
        "TMPDIR": tempfile.mkdtemp(dir=state.parent),  # a command may empty it
        "COPILOT_HOME": str(state),
        # Old CLIs ignore COPILOT_HOME, and add `.copilot` to these.
        "XDG_STATE_HOME": str(state.parent),
        "XDG_CONFIG_HOME": str(state.parent),
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_DISABLE_KEYTAR": "1",
    }
