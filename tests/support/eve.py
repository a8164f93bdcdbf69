"""Real eve from npm, serving the agent in `eve_agent/` on loopback."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from sdk_bridge.copilot.download import cache_folder, this_platform

from .deployment import TOKEN
from .downloads import downloaded
from .network import free_port
from .npm import NPM_INSTALL
from .servers import Service

NEW, OLD = VERSIONS = "1.9.0", "0.27.6"
AUTH = ("tester", "tester-password")


@downloaded
def node_folder():
    """eve needs Node 24."""
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) >= 24:
        return Path(shutil.which("node")).parent
    home = cache_folder() / "tests" / "node"
    if not list(home.glob("**/bin/node")):
        conda = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", "nodejs=24"]
        npm = [*NPM_INSTALL, "--prefix", home, f"node-{this_platform()}@24"]
        subprocess.run(conda if shutil.which("micromamba") else npm, check=True)
    return next(home.glob("**/bin/node")).parent


@downloaded
def install(version):
    folder = cache_folder() / "tests" / f"eve-{version}"
    node_folder()
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text('{"name": "test-agent", "type": "module"}')
        subprocess.run([*NPM_INSTALL, f"eve@{version}", "ai@7.1.5", "just-bash@3.6.0"], cwd=folder, check=True)
        (folder / "installed").touch()
    return folder


class Eve(Service):
    """Its own remote agent is the Layover that listens on `layover_port`."""

    def __init__(self, version, production=False):
        super().__init__()
        self.version, self.production, self.layover_port = version, production, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        shutil.copy(install(version) / "package.json", self.folder)
        (self.folder / "node_modules").symlink_to(install(version) / "node_modules")
        shutil.copytree(Path(__file__).with_name("eve_agent"), self.folder / "agent")
        self.options = {
            "env": {
                "PATH": f"{node_folder()}{os.pathsep}{os.environ['PATH']}",
                "HOME": str(self.folder),
                "EVE_TELEMETRY_DISABLED": "1",
                "LAYOVER_AGENT_URL": f"http://127.0.0.1:{self.layover_port}/agents/helper",
                "LAYOVER_TOKEN": TOKEN,
            }
        }
        if production:
            subprocess.run(["node_modules/.bin/eve", "build"], cwd=self.folder, check=True, **self.options)

    def command(self):
        extensions = ["--no-default-extensions"] if self.version == NEW else []
        mode = ["start"] if self.production else ["dev", "--no-ui", *extensions]
        return ["node_modules/.bin/eve", *mode, "--host", "127.0.0.1", "--port", str(self.port)]

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/eve/v1/health", trust_env=False).is_success

    def stop(self):
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        super().stop()

    def start_session(self, message):
        return httpx.post(f"{self.url}/eve/v1/session", json={"message": message}, auth=AUTH).json()["sessionId"]

    def stream(self, session_id):
        """The text of a session's stream so far."""
        text, url = "", f"{self.url}/eve/v1/session/{session_id}/stream?follow=false&startIndex=0"
        with suppress(httpx.ReadTimeout), httpx.stream("GET", url, auth=AUTH, timeout=1) as response:
            for piece in response.iter_text():
                text += piece
        return text
