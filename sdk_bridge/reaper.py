"""A watchdog program that cleans up after a subprocess, even if the client that started both was killed.

The watchdog's standard input closes when the client is done or dead. It then kills every process that has a given value
in its environment, and removes a folder. It finds them by environment, since commands leave their process group.
"""

import shutil
import subprocess
import sys
from contextlib import suppress


class Reaper:
    """The client's handle on the watchdog, which runs in its own OS session so that Ctrl-C reaches only the client."""

    def __init__(self, variable: str, value: str, folder: str = "") -> None:
        command = [sys.executable, "-P", __file__, variable, value, folder]
        self._program = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def reap(self) -> None:
        assert self._program.stdin
        self._program.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a forked child of ours may still hold the pipe
            self._program.wait(5)


def _reap(variable: str, value: str, folder: str) -> None:
    import psutil  # imported late, since this process idles for as long as the worker lives

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(variable) == value:
                process.kill()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _reap(*sys.argv[1:])
