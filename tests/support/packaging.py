"""Installing Layover as a user would, into an empty environment. The dependencies are fetched beforehand."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib

from sdk_bridge.copilot.download import cache_folder

from .deployment import ROOT
from .downloads import downloaded

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@downloaded
def wheelhouse():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    needs = project["project"]["dependencies"] + extras["a2a"] + extras["mcp"] + project["build-system"]["requires"]
    folder = cache_folder() / "tests" / f"wheels-{hashlib.sha256(f'{sys.version}{needs}'.encode()).hexdigest()[:12]}"
    if not (folder / "complete").exists():
        subprocess.run([*PIP, "wheel", "--wheel-dir", folder, *needs], check=True)
        (folder / "complete").touch()
    return folder


@downloaded
def psycopg2():
    """Return a folder for `PYTHONPATH` that has psycopg2, which is kept out of the tests' own environment."""
    folder = cache_folder() / "tests" / f"psycopg2-{sys.implementation.cache_tag}"
    if not (folder / "complete").exists():
        subprocess.run([*PIP, "install", "--upgrade", "--target", folder, "psycopg2-binary>=2.9,<3"], check=True)
        (folder / "complete").touch()
    return folder


def offline_pip(*arguments, python=sys.executable):
    environment = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheelhouse()), "PYTHONPATH": ""}
    subprocess.run([*PIP, "--python", python, *arguments], env=environment, check=True)


def wheel(folder):
    offline_pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("layover-*.whl"))


def git_url(folder):
    """A repository that holds the working tree as it is."""
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return f"git+file://localhost{folder}"  # with extras, an older pip refuses a URL that has no host


def install(requirement, folder):
    """Returns the new environment's `bin`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    offline_pip("install", "--no-compile", requirement, python=folder / "bin/python")
    return folder / "bin"
