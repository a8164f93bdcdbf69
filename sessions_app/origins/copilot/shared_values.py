"""Storing a large value that a session repeats, such as its instructions or its list of tools, once under its hash."""

import hashlib
import re
import zlib
from collections.abc import Iterable
from uuid import UUID

from sessions_app.models import SharedValue

SMALLEST_BYTES = 2000
INSTRUCTIONS = re.compile(rb'^(\{"type":"system\.message"[^\n]*?"content":)("(?:[^"\\\n]+|\\.)*+")', re.MULTILINE)
REFERENCE = re.compile(rb"\0([0-9a-f]{64})")  # JSON text has no NUL


def share(session_id: UUID, json_text: bytes, rows: list[SharedValue]) -> str:
    """Add the row for a value to `rows`, and return its digest. Inserting it does nothing if the session has it."""
    digest = hashlib.sha256(json_text).hexdigest()
    rows.append(SharedValue(session_id=session_id, digest=digest, packed=zlib.compress(json_text, 1)))
    return digest


def read(session_id: UUID, digests: Iterable[str]) -> dict[str, bytes]:
    rows = SharedValue.objects.filter(session=session_id, digest__in=set(digests)).values_list("digest", "packed")
    return {digest: zlib.decompress(packed) for digest, packed in rows}


def pack_piece(session_id: UUID, piece: bytes, rows: list[SharedValue]) -> bytes:
    """Compress a piece of the journal, with a reference in place of long instructions."""

    def referring(found: re.Match[bytes]) -> bytes:
        return (
            found[1] + b"\0" + share(session_id, found[2], rows).encode()
            if len(found[2]) > SMALLEST_BYTES
            else found[0]
        )

    return zlib.compress(INSTRUCTIONS.sub(referring, piece), 1)


def unpack_pieces(session_id: UUID, packed: Iterable[bytes | memoryview]) -> list[bytes]:
    """Return pieces of the journal exactly as the runtime wrote them."""
    pieces = list(map(zlib.decompress, packed))
    values = read(session_id, (digest.decode() for piece in pieces for digest in REFERENCE.findall(piece)))
    return [REFERENCE.sub(lambda found: values[found[1].decode()], piece) for piece in pieces]
