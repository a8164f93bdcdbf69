"""Checking whether this machine can confine commands, and saying how to fix it if not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

WRAPPER = Path(__file__).with_name("bin") / "bwrap"
OPT_OUT = "Or, to run commands unconfined as the worker's user, give the agent sandbox=False."
PACKAGES = {"bwrap": "bubblewrap", "flock": "util-linux", "bash": "bash"}
NETWORK_PACKAGES = {"slirp4netns": "slirp4netns", "iptables": "iptables", "nsenter": "util-linux"}
TRIAL = "--unshare-user --unshare-pid --unshare-net --ro-bind / / --dev /dev --proc /proc --tmpfs /etc --chdir /"
TRIAL_SECONDS = 20

_passed: set[tuple[str, bool]] = set()  # only successes are cached, since a fault may get fixed


def search_path() -> str:
    """Return the runtime's PATH. A relative entry would let a command plant a program that runs unconfined."""
    folders = filter(os.path.isabs, [str(WRAPPER.parent), *os.get_exec_path(), "/usr/sbin", "/sbin"])
    return os.pathsep.join(dict.fromkeys(folders))


def why_unconfined(*, with_network: bool) -> str | None:
    """Return why this machine cannot confine commands and how to fix that, or None if it can."""
    if (key := (search_path(), with_network)) in _passed:
        return None
    if fault := _fault(*key):
        return f"{fault} {OPT_OUT}"
    _passed.add(key)
    return None


def _fault(path: str, with_network: bool) -> str | None:
    if sys.platform != "linux":
        return "Commands can be confined only on Linux. Run the workers there."
    needed = PACKAGES | (NETWORK_PACKAGES if with_network else {})
    installed = path.partition(os.pathsep)[2]
    if missing := sorted({package for name, package in needed.items() if not shutil.which(name, path=installed)}):
        return f"Commands cannot be confined on this machine. Install {' and '.join(missing)}, as with apt."
    if with_network and not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "A Sandbox with `hosts` needs /dev/net/tun. Let the worker's user read and write it."
    try:
        command = [str(WRAPPER), *TRIAL.split(), "--", "/bin/true"]
        trial = subprocess.run(command, env={"PATH": path}, capture_output=True, text=True, timeout=TRIAL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Layover's wrapper of bubblewrap does not run: {error}. Install Layover where programs may run."
    if trial.returncode:
        return (
            f"bubblewrap cannot make a sandbox on this machine ({trial.stderr.strip()}). "
            "Allow the worker's user to make user namespaces, which containers and AppArmor often forbid."
        )
    return None
