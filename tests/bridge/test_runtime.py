import base64
import hashlib
import io
import os
import tarfile
import uuid

import psutil
import pytest

from sdk_bridge.copilot import download
from sdk_bridge.copilot.config import SessionConfig
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.errors import DownloadError, ProtocolMismatch, RuntimeGone
from sdk_bridge.copilot.events import Decision
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.testing import call
from tests.support import clis
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("reported", [1, 4, None, "3", True])
def test_a_mismatch_carries_the_range_and_what_was_reported(tmp_path, reported):
    with pytest.raises(ProtocolMismatch) as caught:
        Runtime(clis.tampered(tmp_path, "protocol", reported))

    mismatch = caught.value
    assert (mismatch.minimum, mismatch.maximum, mismatch.reported, mismatch.cli_version) == (2, 3, reported, "1.0.102")


def test_a_cli_that_dies_at_the_start_is_quoted(tmp_path):
    with pytest.raises(RuntimeGone, match=r"did not start.*no such flag"):
        Runtime(script(tmp_path / "copilot", "echo no such flag >&2"))


@pytest.mark.parametrize("version", [clis.CURRENT, clis.PROTOCOL_2])
def test_a_killed_runtime_is_noticed_and_leaves_no_shell_and_no_folder(model, version):
    runtime = Runtime(clis.cli(version))
    config = SessionConfig(model="scripted", instructions="-", provider=model.provider, builtin_tools=("bash",))
    conversation = Conversation(runtime, str(uuid.uuid4()), config, Journal())
    conversation.send(model.script(call("bash", command="sleep 600", description="-")))
    list(conversation.run(30))
    conversation.answer(*conversation.waiting, Decision(approved=True))
    cli = psutil.Process(runtime.process.pid)
    eventually(lambda: "sleep" in [child.name() for child in cli.children(recursive=True)])
    family = cli.children(recursive=True)

    cli.kill()

    with pytest.raises(RuntimeGone, match="exited"):
        list(conversation.run(30))
    runtime.close()
    eventually(lambda: not any(map(clis.is_running, family)))
    assert not runtime.sessions_folder.parent.exists()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """An `npm` that serves one small package, whose hash is returned."""
    with tarfile.open(tmp_path / "package.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("package/copilot"), io.BytesIO())
    script(tmp_path / "npm", f'echo "$@" >> {tmp_path}/asked; cp {tmp_path}/package.tgz .')
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(download, "cache_folder", lambda: tmp_path / "cache")
    return base64.b64encode(hashlib.sha512((tmp_path / "package.tgz").read_bytes()).digest()).decode()


@pytest.mark.parametrize(
    ("system", "machine", "libc", "package"),
    [
        ("linux", "x86_64", "gnu", "linux-x64"),
        ("linux", "aarch64", "musl", "linuxmusl-arm64"),
        ("darwin", "arm64", "", "darwin-arm64"),
    ],
)
def test_the_platforms_package_is_fetched_once(registry, tmp_path, monkeypatch, system, machine, libc, package):
    monkeypatch.setattr(download, "sys", type("sys", (), {"platform": system}))
    monkeypatch.setattr(download.platform, "machine", lambda: machine)
    monkeypatch.setattr(download.sysconfig, "get_config_var", lambda name: libc)
    monkeypatch.setitem(download.PINNED_SHA512, package, registry)
    reports = []

    assert download.pinned_cli(reports.append) == download.pinned_cli(reports.append)

    assert (tmp_path / "asked").read_text().split().count(f"@github/copilot-{package}@1.0.102") == 1
    assert [report.split()[0] for report in reports] == ["Fetching", "Copilot"]


def test_a_package_with_another_hash_is_not_installed(registry, tmp_path):
    with pytest.raises(DownloadError, match="not the pinned"):
        download.pinned_cli(print)

    assert not list((tmp_path / "cache").rglob("copilot"))


def test_a_cli_that_does_not_run_here_is_named_and_leaves_nothing_half_unpacked(registry, tmp_path, monkeypatch):
    monkeypatch.setitem(download.PINNED_SHA512, download.this_platform(), registry)
    cli = script(download.pinned_cli(print), "echo GLIBC_2.28 not found >&2; exit 1")

    with pytest.raises(DownloadError, match=r"does not run: GLIBC_2\.28 not found"):
        download.pinned_runtime(print)

    assert list(cli.parent.iterdir()) == [cli]


def test_a_failing_npm_and_an_unknown_platform_are_explained(registry, tmp_path, monkeypatch):
    script(tmp_path / "npm", "echo ENOTFOUND >&2; exit 1")
    with pytest.raises(DownloadError, match="ENOTFOUND"):
        download.pinned_cli(print)

    monkeypatch.setattr(download, "this_platform", lambda: "win32-x64")
    with pytest.raises(DownloadError, match="WSL"):
        download.pinned_cli(print)
