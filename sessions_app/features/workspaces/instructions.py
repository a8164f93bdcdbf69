"""The model's instructions about its folder, and the instruction files that the folder itself holds."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sdk_bridge.copilot.confinement.access import EVERY_PUBLIC_HOST, Access
from sessions_app.engine.errors import TurnFailure
from sessions_app.text.file_text import text_of
from sessions_app.text.spreadsheets import Unreadable

from .disk import Disk

FOLDER = "\n\nYour working folder is {}. Commands start there, and the file tools take absolute paths."
IGNORED = " Files that git ignores are not kept: at any step they may be missing or out of date."
CONFINED = (
    " Commands can write only there, in $HOME and in $TMPDIR. Those two may be empty at any step, and each command has "
    "a /tmp of its own. Commands can reach {}."
)
FILES, MORE_FILES = ("AGENTS.md", ".github/copilot-instructions.md"), ".github/instructions"
REPOSITORY = (
    "\n\nThe working folder has these instructions. One with `applyTo` is only for the files that match. "
    "A subfolder may have an AGENTS.md of its own, for the files in it."
)
MOST_BYTES = 200_000  # of all the folder's instructions


def about_folder(access: Access, *, is_own: bool) -> str:
    hosts = f"only these hosts: {', '.join(access.hosts)}" if access.hosts else "no network"
    hosts = "public hosts over HTTP and HTTPS" if EVERY_PUBLIC_HOST in access.hosts else hosts
    return FOLDER.format(access.folder) + IGNORED * (not is_own) + CONFINED.format(hosts) * access.confines_commands


def of_repository(access: Access) -> str:
    """Return the folder's instruction files as text. A link is followed only to a file that the session may read."""
    found, room = dict[Path, str](), MOST_BYTES
    with Disk(access.folder) as disk:
        for name in _names(disk):
            path = Path(os.path.realpath(access.folder / name))
            if path in found or not (path.is_relative_to(access.folder) and access.allows(path, writing=False)):
                continue
            content = disk.read(str(path.relative_to(access.folder)), room + 1)
            if (room := room - len(content)) < 0:
                problem = f"With {json.dumps(name)}, the folder's instruction files pass {MOST_BYTES:,} bytes."
                raise TurnFailure(f"{problem} Shorten them, or turn off `repo_instructions`.", code="repo_instructions")
            if text := _text(content):
                found[path] = f"\n\n<instructions file={json.dumps(name)}>\n{text}\n</instructions>"
    return REPOSITORY + "".join(found.values()) if found else ""


def _text(content: bytes) -> str:
    with suppress(Unreadable):
        return "".join(text_of(content).sections.values()).strip()
    return ""


def _names(disk: Disk) -> Iterator[str]:
    yield from FILES
    paths = (path for path, _ in disk.walk(MORE_FILES, lambda prefix, entries: entries))
    yield from sorted(path for path in paths if path.endswith(".instructions.md"))
