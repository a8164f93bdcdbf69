"""Reading and rewriting git's compressed objects, since a commit copies a file's secrets into the repository."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from dulwich.pack import PackStreamReader

from sessions_app.models.file_contents import PART_BYTES

HASHES = (hashlib.sha1, hashlib.sha256)
LOOSE_HEADER = re.compile(rb"(blob|commit|tag|tree) \d+\0")


def rewrite(content: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Apply a change to a file's content. If the file is a small loose object, apply it to what that holds."""
    header, is_whole = _inflate_start(content)
    if not (header and is_whole):
        return change(content)
    new = change(old := header.string[header.end() :])
    return content if new == old else zlib.compress(b"%b %d\0%b" % (header[1], len(new), new), zlib.Z_BEST_SPEED)


def is_intact(path: str, content: bytes) -> bool:
    """Whether a file is a small loose object that holds what its name says, however it is compressed."""
    header, is_whole = _inflate_start(content)
    name = "".join(path.split("/")[-2:])
    return bool(header and is_whole and name in (each(header.string).hexdigest() for each in HASHES))


def beyond_rewriting(file: IO[bytes]) -> Iterator[bytes]:
    """Yield, in pieces, what a pack or a large loose object holds. Any other file yields nothing."""
    file.seek(0)
    header, is_whole = _inflate_start(start := file.read(PART_BYTES))
    file.seek(0)
    with suppress(Exception):  # dulwich has no one error for a damaged pack. Git could not read on either.
        if start.startswith(b"PACK"):
            for each in PackStreamReader(hashlib.sha1, file.read).read_objects():
                yield b"".join(each.decomp_chunks)
        elif header and not is_whole:
            inflater = zlib.decompressobj()
            while not inflater.eof and (data := inflater.unconsumed_tail or file.read(PART_BYTES)):
                yield inflater.decompress(data, PART_BYTES)


def _inflate_start(content: bytes) -> tuple[re.Match[bytes] | None, bool]:
    """Return a loose object's header, if this is one, and whether the matched text is the whole object."""
    with suppress(zlib.error):
        return LOOSE_HEADER.match((inflater := zlib.decompressobj()).decompress(content, PART_BYTES)), inflater.eof
    return None, False
