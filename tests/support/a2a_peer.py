"""The official A2A SDK as a peer: its server in a process of its own, and what to say to it."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

from hypothesis import strategies as st

from sdk_bridge.copilot.download import cache_folder

from .deployment import TOKEN
from .downloads import downloaded
from .servers import Service

NEW, OLD = VERSIONS = "1.0", "0.3"
OLD_PACKAGES = ["a2a-sdk==0.3.26", "httpx-sse==0.4.3"]  # it shares the rest with the installed one


@downloaded
def old_sdk():
    folder = cache_folder() / "tests" / "a2a-sdk-0.3.26"
    if not (folder / "installed").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, "--upgrade", "--target", folder, *OLD_PACKAGES], check=True)
        (folder / "installed").touch()
    return folder


class A2APeer(Service):
    """Its agent is in `a2a_agent.py`."""

    def __init__(self, version):
        super().__init__()
        self.version, self.url = version, f"http://127.0.0.1:{self.port}"
        self.options = {"env": {**os.environ, "PYTHONPATH": str(old_sdk()) if version == OLD else ""}}

    def command(self):
        return [sys.executable, "-P", Path(__file__).with_name("a2a_agent.py"), str(self.port), TOKEN]

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return super().is_ready()

    def notes(self, name):
        file = self.folder / name
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def forget(self):
        for name in ("requests", "starts", "downloads"):
            (self.folder / name).unlink(missing_ok=True)

    def sent(self, *methods):
        return [each["params"] for each in self.notes("requests") if each["method"] in methods]

    def gate(self):
        """A step that waits, and the function that ends the wait."""
        file = self.folder / uuid.uuid4().hex
        return ["hold", str(file)], file.touch


def script(*steps):
    return json.dumps(steps)


def asks(question):
    return ["status", "requires_input", question]


WORKS, COMPLETES, ECHOES = ["status", "start_work"], ["status", "complete"], ["echo"]


def mutations(value):
    """A strategy for this JSON value with one part of it replaced by junk."""
    junk = st.sampled_from(
        [None, True, -1, 2**70, 1.5, "", "\0\ud800", "x" * 300, [], [None], [[]], {}, {"json": 1}, {"\ud800": 1}]
    )
    if not (isinstance(value, dict | list) and value):
        return junk
    keys = list(value) if isinstance(value, dict) else range(len(value))

    def changed(key, part):
        (copy := value.copy())[key] = part
        return copy

    deeper = st.sampled_from(keys).flatmap(lambda key: mutations(value[key]).map(lambda part: changed(key, part)))
    return st.integers(0, 4).flatmap(lambda draw: deeper if draw else junk)
