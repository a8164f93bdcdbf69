"""Keeping the runtime's file tools to the paths that a session may use.

The runtime runs `view`, `create` and `edit` in its own process, outside its sandbox. A command that swaps a link
between the check and the use would lead them anywhere. So they run under an exclusive lock on the folder, and every
confined command holds a shared one (`bin/bwrap`).
"""

import fcntl
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .access import Access

WRITERS = {"create", "edit", "apply_patch"}
SEARCHERS = {"glob", "grep", "rg"}
FILE_TOOLS = {"view", *WRITERS, *SEARCHERS}
PATH_IN_PATCH = re.compile(r"^\s*\*\*\* (?:(?:Add|Delete|Update) File|Move to):(.*)$", re.MULTILINE | re.IGNORECASE)
WAIT_SECONDS, POLL_SECONDS = 2.0, 0.01  # for the commands in a folder to end

OUTSIDE = "{path} is outside what this session may {use}. Its working folder is {folder}."
HOLDS_HIDDEN = "{path} holds files that this session may not read. Search a folder below it."
BUSY = (
    "A command is still running in the working folder, and {tool} cannot be used safely beside it. "
    "Wait for its end or stop it, or use bash for this."
)


class FileGuard:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._mutex = threading.Lock()
        self._lock: int | None = None  # the folder's descriptor, while it is locked
        self._is_closed = False

    def needs_lock(self, tool: str) -> bool:
        """Whether the tool reads or writes files outside the sandbox."""
        return tool in FILE_TOOLS and not (tool in SEARCHERS and self._access.confines_commands)

    def refusal(self, tool: str, arguments: Any) -> str | None:
        """Return why a file tool may not run, or None if it may.

        For a tool that `needs_lock`, this locks the folder, so that no command starts there until `unlock`.
        """
        if tool not in FILE_TOOLS:
            return None
        if self.needs_lock(tool) and not self._lock_folder():
            return BUSY.format(tool=tool)
        for given in _paths(tool, arguments):
            path, quoted = self._resolved(given), json.dumps(given, ensure_ascii=False)
            if not (path and self._access.allows(path, writing=tool in WRITERS)):
                use = "write" if tool in WRITERS else "read"
                return OUTSIDE.format(path=quoted, use=use, folder=self._access.folder)
            if tool in SEARCHERS and self._access.hidden_in(path):
                return HOLDS_HIDDEN.format(path=quoted)
        return None

    def relocated(self, tool: str, arguments: Any) -> Any:
        """Return a built-in tool's arguments, with the folder's paths on other workers replaced by its path here."""
        if not (earlier := self._access.earlier_folders):
            return arguments
        here = str(self._access.folder)
        names = "|".join(map(re.escape, sorted([*earlier, here], key=len, reverse=True)))

        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [moved(each) for each in value]
            return (
                re.sub(rf"(?<![\w./-])({names})(?![\w.-])", lambda _: here, value) if isinstance(value, str) else value
            )

        if not isinstance(arguments, dict):
            return moved(arguments)
        is_plain = re.fullmatch(r"[\w./-]+", here)  # other characters could change how the shell parses it
        keys = {"path", "paths", "input"} if tool in FILE_TOOLS else {"command"} if is_plain else set()
        return {key: moved(value) if key in keys else value for key, value in arguments.items()}

    def unlock(self) -> None:
        with self._mutex:
            if self._lock is not None:
                fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child may have the descriptor too
                os.close(self._lock)
                self._lock = None

    def close(self) -> None:
        self._is_closed = True
        self.unlock()

    def _resolved(self, given: str) -> Path | None:
        with suppress(ValueError):  # such as a NUL
            return Path(os.path.realpath(self._access.folder / given))
        return None

    def _lock_folder(self) -> bool:
        with self._mutex:
            if self._lock is not None:
                return True
            folder, give_up = os.open(self._access.folder, os.O_RDONLY), time.monotonic() + WAIT_SECONDS
            while time.monotonic() < give_up and not self._is_closed:
                with suppress(BlockingIOError):
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._lock = folder
                    return True
                time.sleep(POLL_SECONDS)
            os.close(folder)
            return False


def _paths(tool: str, arguments: Any) -> Iterator[str]:
    """Yield each path that a call names, in every way that the runtime may read it."""
    fields = arguments if isinstance(arguments, dict) else {"input": arguments}
    named = [fields[key] for key in ("path", "paths") if fields.get(key)]
    if tool == "apply_patch":
        named += [path.strip() for value in fields.values() for path in PATH_IN_PATCH.findall(str(value))]
    for each in named or ["."]:
        for path in map(str, each if isinstance(each, list) else [each]):
            yield from dict.fromkeys([path, os.path.normpath(path), os.path.normpath(path.strip())])
