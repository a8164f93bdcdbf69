"""Error codes: short texts that are equal for failures with one cause, and differ for different causes.

An error gets its code where it is raised, from its type, its status, and its sender's own type or code.
"""

import hashlib
import re

TOKEN = re.compile(r"[\w./-]+")
LOOKS_LIKE_AN_ID = re.compile("[A-Za-z]{20,}")
NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


class CodedError(Exception):
    """An error that names its cause with a code."""

    def __init__(self, *args: object, code: str = "") -> None:
        super().__init__(*args)
        self._code = code

    @property
    def error_code(self) -> str:
        return self._code or join_code(type(self).__name__, fingerprint(str(self)))


def join_code(*parts: object) -> str:
    return ":".join(str(part) for part in parts if part)


def name_in(value: object) -> str:
    """Return a peer's own type or code for its error, or "" for a value that is no such name."""
    return value if isinstance(value, str) and NAME.fullmatch(value) else ""


def fingerprint(message: str) -> str:
    """Hash a whole message without its ids, numbers and paths, to tell apart errors that have no code."""
    tokens = (token.strip("./-") for token in TOKEN.findall(message))
    words = [token for token in tokens if token.isalpha() and not LOOKS_LIKE_AN_ID.fullmatch(token)]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:8]
