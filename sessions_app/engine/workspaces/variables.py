"""The variables that a `Sandbox` gives a session's commands, and keeping their values out of its stored files."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from sdk_bridge.redaction import REDACTED, is_ordinary, spellings
from sessions_app.engine.calls.session_agent import SetUpFailed, ask_about
from sessions_app.fingerprints import Fingerprints
from sessions_app.models import Session
from sessions_app.redaction import hide, hide_fingerprinted

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
MARK = re.compile(rb"\[redacted:(\w+)\]")
# Earlier values are known only by their fingerprints, which are slow to look for. So much of a step's text is searched.
SEARCHED_BYTES = 2 * 2**20


class Variables:
    """A session's variables in one advance. `given` outlives it, and has the name of each value given out before."""

    def __init__(self, session: Session, env: Callable[[Session], Any] | None, given: dict[str, str]) -> None:
        self._session, self._env, self._given = session, env, given
        self._earlier = Fingerprints(session.id, session.key_fingerprints if env else "")
        self._unsearched_bytes = SEARCHED_BYTES
        self.are_declared = env is not None
        if env:
            hide_fingerprinted(session.id, session.key_fingerprints)
            hide(given)

    @cached_property
    def values(self) -> dict[str, str]:
        """What `env` gives. It is asked at most once in an advance, and only if a command or a file needs them."""
        values: dict[str, str] = ask_about(self._session, "env", self._env, then=_checked) if self._env else {}
        self._given |= {value: name for name, value in values.items()}
        hide(values.values())
        return values

    def masked(self, content: bytes) -> bytes:
        """Return a file's content with a mark in place of each value."""
        if not self._env:
            return content
        for secret, mark in self._marks.items():
            content = content.replace(secret, mark)
        if len(content) <= self._unsearched_bytes and b"\0" not in content:
            self._unsearched_bytes -= len(content)
            for earlier in self._earlier.secrets_in(os.fsdecode(content)):
                content = content if is_ordinary(earlier) else content.replace(os.fsencode(earlier), REDACTED.encode())
        return content

    def unmasked(self, content: bytes) -> bytes:
        """Return a stored file's content with the present value of each variable that it has a mark of."""
        if not self._env:
            return content
        return MARK.sub(lambda mark: os.fsencode(self.values.get(mark[1].decode(), mark[0].decode())), content)

    @cached_property
    def _marks(self) -> dict[bytes, bytes]:
        names = self._given | {value: name for name, value in self.values.items()}
        secrets = [each for each in spellings(names) if not is_ordinary(each)]
        self._earlier.drop(secrets)
        marks = {each: f"[redacted:{names[each]}]" if each in names else REDACTED for each in secrets}
        return {os.fsencode(each): marks[each].encode() for each in sorted(marks, key=len, reverse=True)}


def _checked(values: object) -> dict[str, str]:
    if not isinstance(values, Mapping):
        raise SetUpFailed(f"It must return a dict of variables. It returned a {type(values).__name__}.")
    hide(value for value in values.values() if isinstance(value, str))
    for name, value in values.items():
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise SetUpFailed(f"{name!r} is no name for a variable. Use letters, digits and underscores.")
        if not isinstance(value, str) or "\0" in value:
            raise SetUpFailed(f"The value of {name} must be text with no NUL in it. It is a {type(value).__name__}.")
    return dict(values)
