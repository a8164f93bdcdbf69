"""A changed file's diff as numbered lines for a page, cut to a length that a browser shows at once."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sessions_app.models import ChangedFile, NotComparable
from sessions_app.text.formatting import plain

MOST_LINES, MOST_CHARACTERS, LINE_CHARACTERS = 2000, 200_000, 2000
HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
USUAL_MODES = ("new file mode 100644", "deleted file mode 100644")


class Line(NamedTuple):
    sign: str  # "+", "-", " ", or nothing for a line about the file
    text: str
    old_number: str = ""
    new_number: str = ""
    has_return: bool = False  # it ends with CRLF


@dataclass
class ShownDiff:
    lines: list[Line] = field(default_factory=list)
    is_cut: bool = False
    why_none: str = ""


def diff_version(file: ChangedFile) -> str:
    """Return a value that changes whenever the file's diff would."""
    return hashlib.sha256(repr((file.before, file.after)).encode()).hexdigest()[:16]


def shown_diff(file: ChangedFile) -> ShownDiff:
    try:
        text = file.compare().decode(errors="backslashreplace")
    except NotComparable as reason:
        return ShownDiff(why_none=str(reason))
    shown, characters = ShownDiff(), 0
    for line in _lines(text):
        if len(shown.lines) == MOST_LINES or characters > MOST_CHARACTERS:
            shown.is_cut = True
            break
        is_long = len(line.text) > LINE_CHARACTERS
        shown.lines.append(line._replace(text=plain(line.text[:LINE_CHARACTERS]) + "…" * is_long))
        shown.is_cut |= is_long
        characters += len(shown.lines[-1].text)
    return shown if shown.lines else ShownDiff(why_none="it is empty")


def _lines(diff: str) -> Iterator[Line]:
    """Number the lines of the hunks, and leave out the headers that only name the file."""
    old, new, is_in_hunk = 0, 0, False
    for line in diff.split("\n")[:-1]:
        if hunk := HUNK.match(line):
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Line("", line)
        elif line.startswith("diff "):
            is_in_hunk = False
        elif is_in_hunk and (sign := line[0]) != "\\":
            in_old, in_new = sign != "+", sign != "-"
            yield Line(sign, line[1:].removesuffix("\r"), str(old) * in_old, str(new) * in_new, line.endswith("\r"))
            old, new = old + in_old, new + in_new
        elif not line.startswith(("--- ", "+++ ", *USUAL_MODES)):
            yield Line("", line)
