"""A program that cleans up after a runtime, even if the client was killed.

Its standard input closes when the client is done or dead. It then ends the runtime and every shell
command that the runtime started, and removes the private folder. Those commands leave the process
group, so they are known by the private COPILOT_HOME that they inherit.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path


def reap(state: Path) -> None:
    import psutil  # not before it is needed: this process waits for as long as the worker lives

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("COPILOT_HOME") == str(state):
                process.kill()
    shutil.rmtree(state.parent, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    reap(Path(sys.argv[1]))
