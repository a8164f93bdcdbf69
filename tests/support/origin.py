"""The git repository that a `Deployment`'s workers clone their checkouts from."""

import os
import subprocess

GIT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
GIT |= {f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
FIRST_FILES = "touch log; echo old > old; echo true > run; echo kept > kept"


def shell(folder, script):
    """Run a script with no Layover and no sandbox, and return its output."""
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=GIT, text=True)


def make_origin(folder):
    folder.mkdir()
    shell(folder, f"{FIRST_FILES}; git init -q -b main --template=; git add -A; git commit -qm Start")
    return folder
