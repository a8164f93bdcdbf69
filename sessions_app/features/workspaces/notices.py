"""The notices that tell the model and the operator when a session's folder is not as its own steps left it."""

import json
from collections.abc import Collection
from typing import NamedTuple

from sdk_bridge import jsontext
from sessions_app.conf import options
from sessions_app.models import FolderNotice

Code = FolderNotice.Code
MOST_PATHS, MOST_CHARACTERS = 10, 200  # paths that a notice names, and characters of each
MOST_NOTICES = 8  # in the model's instructions


class Notice(NamedTuple):
    code: str
    text: str


STORED_AGAIN = Notice(Code.STORED_AGAIN, "All changed files are stored again.")
REBUILT = Notice(Code.REBUILT, "The folder is again as the session's last step left it.")


def undone(tool: str, arguments: object) -> Notice:
    what = f"A use of {tool} was cut short: {jsontext.dumps(arguments)[:MOST_CHARACTERS]}."
    rest = "What that run changed in the working folder is undone, except in a checkout's git-ignored files."
    return Notice(Code.UNDONE, f"{what} {rest}")


def not_stored(paths: Collection[str]) -> Notice:
    return Notice(
        Code.NOT_STORED,
        f"These files are not stored, and may be gone at any step: {_listed(paths)}. They are past the limit of "
        f"{options().MAX_FOLDER_BYTES:,} bytes on a session's changed files (MAX_FOLDER_BYTES), or cannot be read"
        f"{', or are git objects that hold a secret' * any('objects/' in path for path in paths)}. "
        "Delete what is not needed, or move it to $TMPDIR.",
    )


def missing(paths: Collection[str]) -> Notice:
    what = "The session has moved to another copy of its folder, where these files are missing or out of date"
    return Notice(Code.NOT_REBUILT, f"{what}, since their content is not stored: {_listed(paths)}.")


def conflicting(paths: Collection[str]) -> Notice:
    return Notice(
        Code.NOT_REBUILT,
        f"The session's changes to these files are missing from this copy of its folder: {_listed(paths)}. "
        "Something else has changed them here, or they cannot be written, so they were left as they are.",
    )


def other_commit(expected: str, found: str, *, is_moved: bool, has_commits: bool) -> Notice:
    what = (
        f"The checkout is at commit {found[:12] or '(none)'}, and the session left it at {expected[:12] or '(none)'}."
    )
    if not is_moved:
        return Notice(Code.CHANGED_OUTSIDE, what)
    rest = " Its branches and staged changes were not brought over." if has_commits else ""
    return Notice(Code.NOT_REBUILT, f"The session has moved to another copy of its folder. {what}{rest}")


def changed_outside(paths: Collection[str]) -> Notice:
    return Notice(Code.CHANGED_OUTSIDE, f"Something other than this session has changed its files: {_listed(paths)}.")


def secrets_replaced(paths: Collection[str]) -> Notice:
    what = "These files held values of environment variables, which are not stored"
    text = f"{what}: {_listed(paths)}. Each now has its present value, or [redacted]."
    commits = " So git finds a commit with such a file damaged. Make that commit again, without the secret."
    return Notice(Code.CHANGED_OUTSIDE, text + commits * any("/objects/" in path for path in paths))


def for_model(notices: list[FolderNotice]) -> str:
    """Return the paragraph that is added to the instructions. `notices` are the newest first."""
    texts = list(dict.fromkeys(notice.text for notice in notices))[:MOST_NOTICES]
    lines = "".join(f"\n- {text}" for text in reversed(texts))
    return f"\n\nNotices about your working folder, the newest last:{lines}" if lines else ""


def _listed(paths: Collection[str]) -> str:
    """List the first paths, each in quotes, since a command chose its name."""
    named = ", ".join(json.dumps(path[:MOST_CHARACTERS]) for path in sorted(paths)[:MOST_PATHS])
    return named + (f" and {len(paths) - MOST_PATHS:,} more" if len(paths) > MOST_PATHS else "")
