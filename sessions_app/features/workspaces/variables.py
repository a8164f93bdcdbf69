"""The variables that a `Sandbox` gives a session's commands, and keeping their values out of its stored files."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import IO

from sdk_bridge.credentials import credentials_among
from sdk_bridge.redaction import REDACTED, is_ordinary, spellings
from sessions_app.declarations.sandbox import Sandbox
from sessions_app.engine.calls.session_agent import SetUpFailed, ask_about
from sessions_app.models import Session
from sessions_app.models.file_contents import PART_BYTES
from sessions_app.redaction import hide, hide_fingerprinted
from sessions_app.text.fingerprints import Fingerprints

from . import git_objects

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Earlier values are known only by their fingerprints, which are slow to look for. This bounds the text searched.
SEARCHED_BYTES = 2 * 2**20


class Variables:
    """A session's variables in one advance.

    `given` outlives it, and has each secret given out before: with its variable's name, or "" if it is part of a value.
    """

    def __init__(self, session: Session, sandbox: Sandbox, given: dict[str, str]) -> None:
        self._session, self._sandbox, self._given = session, sandbox, given
        self.are_declared = sandbox.env is not None
        self._earlier = Fingerprints(session.id, session.key_fingerprints * self.are_declared)
        self._unsearched_bytes = SEARCHED_BYTES
        self._tag = session.id.hex[-8:]  # in each mark, so that text which only looks like one never becomes a secret
        if self.are_declared:
            hide_fingerprinted(session.id, session.key_fingerprints)
            hide(given)

    @cached_property
    def values(self) -> dict[str, str]:
        """The variables that `env` returns.

        It is called at most once in an advance, and only if a command or a file needs them.
        """
        if not self._sandbox.env:
            return {}
        values: dict[str, str] = ask_about(self._session, "env", self._sandbox.env, then=self._checked)
        self._given |= self._secrets_among(values)
        hide(self._given)
        return values

    def masked(self, content: bytes) -> bytes:
        """Return a file's content with a mark in place of each secret."""
        return git_objects.rewrite(content, self._masked) if self.are_declared else content

    def masked_parts(self, file: IO[bytes], size: int) -> Iterator[bytes]:
        """Yield a file's parts, masked. A part that would end inside a secret takes the rest of it too."""
        start = 0
        for boundary in range(PART_BYTES, max(size, 1) + PART_BYTES, PART_BYTES):
            end = max([boundary, *self._ends_of_secrets_across(boundary, file)]) if boundary < size else size
            file.seek(start)
            yield self.masked(file.read(end - start))
            start = end

    def cannot_mask(self, file: IO[bytes]) -> bool:
        """Whether a file holds a secret where git has compressed it beyond `masked`, as in a pack."""
        if not (self.are_declared and self._marks):
            return False
        text, longest = b"", max(map(len, self._marks))
        for piece in git_objects.beyond_rewriting(file):
            text = text[-longest:] + piece
            if any(secret in text for secret in self._marks):
                return True
        return False

    def unmasked(self, content: bytes) -> bytes:
        """Return a stored file's content with the present value of each variable that it has a mark of."""
        return git_objects.rewrite(content, self._unmasked) if self.are_declared else content

    def _masked(self, content: bytes) -> bytes:
        for secret, mark in self._marks.items():
            content = content.replace(secret, mark)
        if len(content) <= self._unsearched_bytes and b"\0" not in content:
            self._unsearched_bytes -= len(content)
            for earlier in self._earlier.secrets_in(os.fsdecode(content)):
                content = content if is_ordinary(earlier) else content.replace(os.fsencode(earlier), REDACTED.encode())
        return content

    def _unmasked(self, content: bytes) -> bytes:
        marks = re.compile(rb"\[redacted:(\w+):%b\]" % self._tag.encode())
        return marks.sub(lambda mark: os.fsencode(self.values.get(mark[1].decode(), mark[0].decode())), content)

    def _ends_of_secrets_across(self, boundary: int, file: IO[bytes]) -> Iterator[int]:
        for secret in self._marks:
            start = file.seek(max(0, boundary - len(secret) + 1))
            if (found := file.read(2 * len(secret) - 2).find(secret)) >= 0:
                yield start + found + len(secret)

    @cached_property
    def _marks(self) -> dict[bytes, bytes]:
        """A map from each spelling of each secret, the longest first, to the mark that is stored in its place."""
        names = self._secrets_among(self.values) | self._given
        secrets = [each for each in spellings(names) if not is_ordinary(each)]
        self._earlier.drop(secrets)
        marks = {each: f"[redacted:{names[each]}:{self._tag}]" if names.get(each) else REDACTED for each in secrets}
        return {os.fsencode(each): marks[each].encode() for each in sorted(marks, key=len, reverse=True)}

    def _secrets_among(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the secret values, and the credentials inside any value, such as a URL's password."""
        whole = {value: name for name, value in values.items() if name not in self._sandbox.not_secret}
        return dict.fromkeys(credentials_among(values.items()), "") | whole

    def _checked(self, values: object) -> dict[str, str]:
        if not isinstance(values, Mapping):
            raise SetUpFailed(f"It must return a dict of variables, not {type(values).__name__}.")
        hide(self._secrets_among({str(name): value for name, value in values.items() if isinstance(value, str)}))
        for name, value in values.items():
            if not (isinstance(name, str) and NAME.fullmatch(name)):
                raise SetUpFailed(f"{name!r} is no name for a variable. Use letters, digits and underscores.")
            if not isinstance(value, str):
                raise SetUpFailed(f"The value of {name} must be text, not {type(value).__name__}.")
            if "\0" in value:
                raise SetUpFailed(f"The value of {name} must have no NUL in it.")
        return dict(values)
