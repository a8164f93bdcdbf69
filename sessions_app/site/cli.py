"""The `layover` command: `manage.py` with the standalone settings."""

import sys
from importlib.metadata import version
from pathlib import Path

from django.core.management import execute_from_command_line


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):
        print(f"Layover {version('layover')}, on Django {version('django')}")
        return
    sys.path.insert(0, str(Path.cwd()))  # as with manage.py and celery, agents may be in the current folder
    execute_from_command_line()
