"""Writing one file's change as a unified diff that `git apply` takes."""

import io
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from .line_matching import LineMatcher

CONTEXT_LINES = 3
NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
NO_FINAL_NEWLINE = b"\n\\ No newline at end of file\n"


class Version(NamedTuple):
    mode: int  # as in `st_mode`
    data: bytes


def git_diff(path: bytes, old: Version | None, new: Version | None) -> bytes:
    """Return the diff between two versions of a file, where None is no file. It is empty if git sees no change."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):  # between a file and a link
        return git_diff(path, old, None) + git_diff(path, None, new)
    a, b = quoted(b"a/" + path), quoted(b"b/" + path)
    lines = list(_mode_lines(old, new))
    if hunks := list(_hunks(_lines(old), _lines(new))):
        end = b"\t\n" if b" " in path else b"\n"  # the tab marks where such a name ends
        lines += [b"--- " + (a + end if old else b"/dev/null\n"), b"+++ " + (b + end if new else b"/dev/null\n")]
    return b"".join([b"diff --git %b %b\n" % (a, b), *lines, *hunks]) if lines else b""


def quoted(name: bytes) -> bytes:
    """Write a name in printable ASCII as git does: in quotes and with octal escapes, if it needs any."""
    escaped = NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%b"' % escaped


def _git_mode(version: Version) -> bytes:
    if stat.S_ISLNK(version.mode):
        return b"120000"
    return b"100755" if version.mode & stat.S_IXUSR else b"100644"


def _mode_lines(old: Version | None, new: Version | None) -> Iterator[bytes]:
    if old and new:
        if _git_mode(old) != _git_mode(new):
            yield b"old mode %b\nnew mode %b\n" % (_git_mode(old), _git_mode(new))
    elif old:
        yield b"deleted file mode %b\n" % _git_mode(old)
    elif new:
        yield b"new file mode %b\n" % _git_mode(new)


def _lines(version: Version | None) -> list[bytes]:
    """Split at line feeds alone. `splitlines` would split at a carriage return too."""
    return io.BytesIO(version.data).readlines() if version else []


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in LineMatcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        yield b"@@ -%b +%b @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
        for change, old_start, old_end, new_start, new_end in group:
            yield from _signed(b" " if change == "equal" else b"-", old[old_start:old_end])
            if change != "equal":
                yield from _signed(b"+", new[new_start:new_end])


def _range(start: int, end: int) -> bytes:
    """Write a hunk's first line and length. An empty one names the line before it."""
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _signed(sign: bytes, lines: list[bytes]) -> Iterator[bytes]:
    return (sign + line + (b"" if line.endswith(b"\n") else NO_FINAL_NEWLINE) for line in lines)
