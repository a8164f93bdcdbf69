"""Writing one file's change as a unified diff that `git apply` takes."""

import base64
import hashlib
import io
import re
import stat
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .line_matching import LineMatcher

CONTEXT_LINES = 3
NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()  # each starts a binary line of 1 to 52 bytes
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
    return b"".join([_first_line(path), *lines, *hunks]) if lines else b""


def binary_diff(path: bytes, old: Version | None, new: Version | None) -> bytes:
    """Return a diff that holds the new version whole, as `git diff --binary` does."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return binary_diff(path, old, None) + binary_diff(path, None, new)
    content = zlib.compress(data := new.data if new else b"", zlib.Z_BEST_SPEED)
    text, step = io.BytesIO(base64.b85encode(content, pad=True)), len(LENGTHS)
    lines = [
        b"%c%b\n" % (LENGTHS[min(left, step) - 1], text.read(step * 5 // 4)) for left in range(len(content), 0, -step)
    ]
    heading = b"index %b..%b\nGIT binary patch\nliteral %d\n" % (_object_id(old), _object_id(new), len(data))
    return b"".join([_first_line(path), *_mode_lines(old, new), heading, *lines, b"\n"])


def unusable_diff(path: bytes) -> bytes:
    """Return a diff for which `git apply` refuses its whole patch, and names the file."""
    return _first_line(path) + b"index 0000000..0000000\nBinary files differ\n"


def quoted(name: bytes) -> bytes:
    """Write a name in printable ASCII as git does: in quotes and with octal escapes, if it needs any."""
    escaped = NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%b"' % escaped


def _first_line(path: bytes) -> bytes:
    return b"diff --git %b %b\n" % (quoted(b"a/" + path), quoted(b"b/" + path))


def _object_id(version: Version | None) -> bytes:
    if not version:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(version.data), version.data), usedforsecurity=False).hexdigest().encode()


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
