"""CI's runner. A model wrote the changes, so it trusts neither their paths nor their code."""

import os
import subprocess
import sys
from base64 import b64decode
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TypedDict

TIMEOUT_SECONDS = 60
LOG_BYTES = 4000
PROGRAMS = [f"{prefix}/{name}" for prefix in ("", "/usr", sys.base_prefix) for name in ("bin", "lib", "lib64")]


class File(TypedDict):
    base64: str
    mode: int


class Outcome(TypedDict):
    passed: bool
    log: str


Changes = dict[str, File | None]  # by path, with None for a deleted file


def run_tests(repository: Path, changes: Changes) -> Outcome:
    """Apply the changes to a clean copy of the repository, and run its tests in a sandbox."""
    try:
        with TemporaryDirectory() as copy:
            _write_copy(Path(copy).resolve(), repository, changes)
            return _run_confined(copy)
    except subprocess.TimeoutExpired:
        return {"passed": False, "log": f"The tests were stopped after {TIMEOUT_SECONDS} s."}
    except (OSError, ValueError) as error:
        return {"passed": False, "log": f"The tests could not be run: {error}"}


def _write_copy(copy: Path, repository: Path, changes: Changes) -> None:
    """Write the repository's files as the changes leave them. Only plain files are made, so no link can lead out."""
    originals = {str(path.relative_to(repository)): path for path in repository.rglob("*") if path.is_file()}
    files = {name: (path.read_bytes(), path.stat().st_mode) for name, path in originals.items() if name not in changes}
    files |= {name: (b64decode(file["base64"]), file["mode"]) for name, file in changes.items() if file}
    for name, (content, mode) in files.items():
        if copy not in (path := (copy / name).resolve()).parents:
            raise ValueError(f"{name!r} is outside the repository.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if mode & 0o100 else 0o644)


def _run_confined(copy: str) -> Outcome:
    """Run the tests under bubblewrap, with no network and no variables. They can write only to a /tmp of their own."""
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]
    command += ["--dev", "/dev", "--tmpfs", "/tmp"]
    for folder in PROGRAMS:
        command += ["--ro-bind-try", folder, folder]
    command += ["--ro-bind", copy, "/repository", "--chdir", "/repository", "--remount-ro", "/"]
    command += ["--", f"{sys.base_prefix}/bin/python3", "-m", "unittest"]
    with TemporaryFile() as log:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=TIMEOUT_SECONDS)
        log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_BYTES))
        return {"passed": ended.returncode == 0, "log": log.read(LOG_BYTES).decode(errors="replace")}
