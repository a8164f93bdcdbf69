"""A file that a session's built-in tools added, modified or deleted, with its content and its diff."""

import hashlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from sessions_app.text.git_diff import Version, binary_diff, git_diff, quoted, unusable_diff

from .file_contents import ContentMissing, FileContents
from .folder_history import Entry

MOST_DIFF_BYTES, MOST_DIFF_LINES = 4 * 2**20, 100_000  # of either version
MOST_BINARY_DIFF_BYTES = 8 * 2**20


class NotComparable(Exception):
    """A file has no diff, for the reason given."""


class NotText(NotComparable):
    """A file is binary, or too large to compare line by line."""


class SameToGit(NotComparable):
    """A file's change is none that a patch would hold."""


def as_bytes(text: str) -> bytes:
    """Encode a path or a diff, whose surrogate escapes stand for bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape")


def id_of(path: str) -> str:
    """Return a name for a path that any URL can hold."""
    return hashlib.sha256(as_bytes(path)).hexdigest()[:32]


@dataclass(frozen=True, slots=True, repr=False)
class ChangedFile:
    """A file or a link that differs from what it was before the session. `data` and `diff` read it on each use."""

    session_id: UUID
    path: str
    before: Entry | None
    after: Entry | None

    def __repr__(self) -> str:
        return f"<ChangedFile {self.path!r}, {self.status}>"

    @property
    def id(self) -> str:
        return id_of(self.path)

    @property
    def status(self) -> Literal["added", "modified", "deleted"]:
        return "deleted" if not self.after else "modified" if self.before else "added"

    @property
    def mode(self) -> int:
        """The permission bits, such as 0o644."""
        return stat.S_IMODE(self._latest.mode)

    @property
    def size(self) -> int:
        """The length in the folder. That of `data` differs if a secret was replaced."""
        return self._latest.size

    @property
    def is_link(self) -> bool:
        return self._latest.is_link

    @property
    def is_stored(self) -> bool:
        """Whether there is `data`. A deleted file has none, nor has one that was past `MAX_FOLDER_BYTES`."""
        return bool(self.after and not self.after.lacks_content)

    @property
    def data(self) -> bytes:
        """The content, or a link's target. Raises a `LookupError` if it is not stored."""
        return b"".join(self.parts())

    def parts(self) -> Iterator[bytes]:
        """Yield `data` a few MiB at a time."""
        if not self.after:
            raise ContentMissing(f"The file {self.path!r} was deleted, so it has no content.")
        if self.after.lacks_content:
            raise ContentMissing(f"The file {self.path!r} is not stored, since it was past MAX_FOLDER_BYTES.")
        yield from FileContents(self.session_id).parts(self.after)

    @property
    def diff(self) -> str:
        """A diff for `git apply`. If there is none it says why, and git refuses it unless git sees no change."""
        path = as_bytes(self.path)
        try:
            try:
                diff = self.compare()
            except NotText:
                diff = binary_diff(path, *self._versions(MOST_BINARY_DIFF_BYTES))
        except NotComparable as reason:
            diff = b"No diff of %b: %b.\n" % (quoted(path), str(reason).encode())
            diff += b"" if isinstance(reason, SameToGit) else unusable_diff(path)
        return diff.decode(errors="surrogateescape")

    def compare(self) -> bytes:
        """Return the diff of the lines, or raise `NotComparable`."""
        old, new = self.before, self.after
        if new and new.lacks_content:
            raise NotComparable("it is not stored")
        if old and new and old.digest == new.digest and old.is_link == new.is_link:  # so nothing has to be read
            if diff := git_diff(as_bytes(self.path), Version(old.mode, b""), Version(new.mode, b"")):
                return diff
            raise SameToGit(f"only its permissions changed, from {stat.S_IMODE(old.mode):o} to {self.mode:o}")
        for version in filter(None, versions := self._versions(MOST_DIFF_BYTES)):
            if b"\0" in version.data:
                raise NotText("it is binary")
            if version.data.count(b"\n") > MOST_DIFF_LINES:
                raise NotText(f"it is too large to compare, at more than {MOST_DIFF_LINES:,} lines")
        if diff := git_diff(as_bytes(self.path), *versions):
            return diff
        raise SameToGit("it differs only in secrets, which are not stored")

    @property
    def _latest(self) -> Entry:
        """The file as it is, or as it was before it was deleted."""
        entry = self.after or self.before
        assert entry
        return entry

    def _versions(self, most_bytes: int) -> tuple[Version | None, Version | None]:
        old, new = self.before, self.after
        if any(entry and entry.size > most_bytes for entry in (old, new)):
            raise NotText(f"it is too large to compare, at more than {most_bytes // 2**20} MiB")
        latest = new and self._read(new, "it is not stored")
        return old and self._read(old, "its earlier content is not stored"), latest

    def _read(self, entry: Entry, if_missing: str) -> Version:
        try:
            return Version(entry.mode, FileContents(self.session_id).read(entry))
        except ContentMissing:
            raise NotComparable(if_missing) from None
