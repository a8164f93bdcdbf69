"""A file that a session's built-in tools added, modified or deleted, with its content and its diff."""

import hashlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from sessions_app.git_diff import Version, git_diff, quoted

from .file_contents import ContentMissing, FileContents
from .folder_history import Entry

MOST_DIFF_BYTES, MOST_DIFF_LINES = 4 * 2**20, 100_000  # of either version


class NotComparable(Exception):
    """A file has no diff, for the reason given."""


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
        """A diff for `git apply`, or one line that says why there is none."""
        try:
            return self.compare().decode(errors="surrogateescape")
        except NotComparable as reason:
            # After git's own "Binary files differ", `git apply` would refuse the other diffs in a patch too.
            return f"No diff of {quoted(as_bytes(self.path)).decode()}: {reason}.\n"

    def compare(self) -> bytes:
        """Return the diff, or raise `NotComparable`."""
        old, new = self.before, self.after
        if new and new.lacks_content:
            raise NotComparable("it is not stored")
        if old and new and old.digest == new.digest and old.is_link == new.is_link:  # so nothing has to be read
            versions = Version(old.mode, b""), Version(new.mode, b"")
            if diff := git_diff(as_bytes(self.path), *versions):
                return diff
            raise NotComparable(f"only its permissions changed, from {stat.S_IMODE(old.mode):o} to {self.mode:o}")
        if any(entry and entry.size > MOST_DIFF_BYTES for entry in (old, new)):
            raise NotComparable(f"it is too large to compare, at more than {MOST_DIFF_BYTES // 2**20} MiB")
        latest = new and self._text(new, "it is not stored")
        if diff := git_diff(as_bytes(self.path), old and self._text(old, "its earlier content is not stored"), latest):
            return diff
        raise NotComparable("it differs only in secrets, which are not stored")

    @property
    def _latest(self) -> Entry:
        """The file as it is, or as it was before it was deleted."""
        entry = self.after or self.before
        assert entry
        return entry

    def _text(self, entry: Entry, if_missing: str) -> Version:
        try:
            data = FileContents(self.session_id).read(entry)
        except ContentMissing:
            raise NotComparable(if_missing) from None
        if b"\0" in data:
            raise NotComparable("it is binary")
        if data.count(b"\n") > MOST_DIFF_LINES:
            raise NotComparable(f"it is too large to compare, at more than {MOST_DIFF_LINES:,} lines")
        return Version(entry.mode, data)
