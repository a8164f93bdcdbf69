"""The runtime's own copy of a session's journal, on disk."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import JournalLost
from .journal import Journal
from .skills import with_undelivered_skills

Redact = Callable[[Any], Any]  # redacts a JSON value, and returns the same object if it has no secrets
MESSAGES = {"user.message", "assistant.message"}  # these hold no tool output, so they are not redacted


class JournalFile:
    def __init__(self, path: Path, journal: Journal, redact: Redact | None) -> None:
        self._path, self._journal, self._redact = path, journal, redact
        self._read = with_undelivered_skills(journal.content)  # the file's bytes so far, unredacted

    def write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(self._read)

    def catch_up(self) -> None:
        """Add the file's new whole lines to the journal. Raises `FileNotFoundError` if there is no file yet."""
        content = self._path.read_bytes()
        if not content.startswith(self._read):
            raise JournalLost
        new = content[len(self._read) : content.rfind(b"\n") + 1]
        self._read = content[: len(self._read) + len(new)]
        if self._redact:
            new = b"".join(_redacted(line, self._redact) + b"\n" for line in new.split(b"\n")[:-1])
        self._journal.extend(new)

    def remove(self) -> None:
        shutil.rmtree(self._path.parent, ignore_errors=True)


def _redacted(line: bytes, redact: Redact) -> bytes:
    event = json.loads(line)
    if event.get("type") in MESSAGES or (data := redact(event.get("data"))) is event.get("data"):
        return line
    return json.dumps({**event, "data": data}).encode()
