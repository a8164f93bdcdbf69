"""Folders of files, and git repositories of them."""

import os
import subprocess

GIT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
GIT |= {f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
FIRST_FILES = "touch log; echo old > old; echo true > run; echo kept > kept"


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, env=GIT, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def repository(folder, files):
    git(write(folder, files), "init", "-q", "-b", "main")
    git(folder, "add", "-A", "--force")
    git(folder, "commit", "-qm", "Start")
    return folder


def shell(folder, script):
    """Run a script with no Layover and no sandbox, and return its output."""
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=GIT, text=True)


def make_origin(folder):
    """Make the repository that a `Deployment`'s workers clone their checkouts from."""
    folder.mkdir()
    shell(folder, f"{FIRST_FILES}; git init -q -b main --template=; git add -A; git commit -qm Start")
    return folder
