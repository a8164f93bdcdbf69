"""Reading and writing the bytes of a session's files. Equal content is stored once, and an edit as a delta."""

import sys
from collections.abc import Iterable, Iterator
from uuid import UUID

from .folder import FileContent
from .folder_history import Entry

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PART_BYTES = 8 * 2**20
BATCH_BYTES, BATCH_FILES = 16 * 2**20, 400  # the most that one query reads or writes
SMALLEST_DELTA_BYTES = 512  # a smaller file is stored whole
DELTA: dict[int, int] = {
    zstd.CompressionParameter.window_log: 25,  # reaches from the end of a part to the start of its base
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}


class ContentMissing(LookupError):
    """A file's bytes are not stored, or are damaged."""


def batches(files: Iterable[tuple[str, Entry]]) -> Iterator[list[tuple[str, Entry]]]:
    """Split paths and their entries into groups whose content may be in memory at once."""
    batch, size = list[tuple[str, Entry]](), 0
    for path, entry in files:
        batch.append((path, entry))
        size += entry.size
        if size >= BATCH_BYTES or len(batch) >= BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class FileContents:
    def __init__(self, session_id: UUID) -> None:
        self._session_id = session_id
        self._rows = FileContent.objects.filter(session=session_id)
        self._cache: dict[tuple[str, int], FileContent | None] = {}
        self._unsaved: list[FileContent] = []
        self._unsaved_bytes = 0

    def prefetch(self, digests: Iterable[str]) -> None:
        """Fetch the first part of each of these files together, and forget those that were fetched before."""
        self.save()
        self._cache = {}
        for _ in ("the files", "their bases"):
            wanted = {digest for digest in digests if digest and (digest, 0) not in self._cache}
            self._cache |= {(digest, 0): None for digest in wanted}
            rows = list(self._rows.filter(digest__in=wanted, part=0))
            self._cache |= {(row.digest, 0): row for row in rows}
            digests = [row.base for row in rows]

    def has(self, digest: str) -> bool:
        return self._row(digest, 0) is not None

    def parts(self, entry: Entry) -> Iterator[bytes]:
        """Yield a file's bytes, at most `PART_BYTES` or so at a time. Raises `ContentMissing`."""
        for number in range(max(1, -(-entry.size // PART_BYTES))):
            yield self._read(entry.digest, number)

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.parts(entry))

    def add(self, digest: str, parts: Iterable[bytes], similar_to: str = "") -> None:
        """Store a file, once `save` is called. Its first part is written last, so `has` means that all are there."""
        rows = (self._new_row(number, data, digest, similar_to) for number, data in enumerate(parts))
        first = next(rows)
        for row in rows:
            self._queue(row)
        self._queue(first)
        self._cache[digest, 0] = first

    def save(self) -> None:
        FileContent.objects.bulk_create(self._unsaved, ignore_conflicts=True)
        self._unsaved, self._unsaved_bytes = [], 0

    def _queue(self, row: FileContent) -> None:
        self._unsaved.append(row)
        self._unsaved_bytes += len(row.data)
        if self._unsaved_bytes >= BATCH_BYTES:
            self.save()

    def _new_row(self, number: int, data: bytes, digest: str, similar_to: str) -> FileContent:
        row = FileContent(session_id=self._session_id, digest=digest, part=number, data=zstd.compress(data, 1))
        if len(data) >= SMALLEST_DELTA_BYTES and (similar := self._row(similar_to, number)):
            base = similar.base or similar.digest
            delta = zstd.compress(data, options=DELTA, zstd_dict=_as_base(self._read(base, number)))
            if len(delta) < len(row.data) / 2:
                row.base, row.data = base, delta
        return row

    def _row(self, digest: str, number: int) -> FileContent | None:
        if (digest, number) in self._cache or not digest:
            return self._cache.get((digest, number))
        self.save()
        return self._rows.filter(digest=digest, part=number).first()

    def _read(self, digest: str, number: int) -> bytes:
        if not (row := self._row(digest, number)):
            raise ContentMissing("The file's content is not stored.")
        try:
            return zstd.decompress(row.data, _as_base(self._read(row.base, number)) if row.base else None)
        except zstd.ZstdError as error:
            raise ContentMissing(f"The file's stored content is damaged: {error}") from None


def _as_base(data: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(data.ljust(8), is_raw=True).as_prefix  # zstd takes no fewer bytes
