"""Keeping credentials and callback tokens out of whatever is logged, stored or shown.

A credential is known from a declaration, from the piece of work under way, or from its session's fingerprints. One that
is an ordinary word is taken only out of the errors of its own agent's work.
"""

import logging
import re
import secrets
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import chain
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.credentials import credentials_among, likely_keys_in
from sdk_bridge.redaction import (
    LOOK_BEHIND,
    REDACTED,
    SecretIndex,
    Span,
    merged,
    redacted,
    spans_in_error,
    spellings,
)

from .conf import options
from .declarations import registry
from .text.fingerprints import Fingerprints

# The prefix lets a token be recognised in any text, with no lookup.
TOKEN = re.compile(r"lcb_[A-Za-z0-9_-]{43}")
TOKEN_START = re.compile(r"l|lc|lcb|lcb_[A-Za-z0-9_-]{0,42}")
TOKEN_CHARACTERS = 47
OLD_FINGERPRINTS = 32  # the most that a session keeps for keys that are no longer in use


class WorkSecrets:
    """The secrets of one piece of work. A process does not keep them, since there may be very many tenants."""

    def __init__(self) -> None:
        self.credentials: frozenset[str] = frozenset()  # in every spelling
        self.guessed: frozenset[str] = frozenset()  # these are taken only out of errors
        self.index = SecretIndex(())
        self.fingerprints: Fingerprints | None = None

    def add(self, keys: Iterable[str]) -> None:
        if new := spellings(keys) - self.credentials:
            self.credentials |= new
            self.index = SecretIndex(self.credentials)
            if self.fingerprints:
                self.fingerprints.drop(new)

    def spans(self, text: str, but_for: frozenset[str] = frozenset()) -> Iterable[Span]:
        """Find this work's secrets in a text. The search is skipped if all of them are in `but_for`."""
        if self.fingerprints:
            self.add(self.fingerprints.secrets_in(text))
        return () if self.index.secrets <= but_for else self.index.spans(text)


NO_WORK = WorkSecrets()  # it stays empty
_work: ContextVar[WorkSecrets] = ContextVar("layover_secrets")
on_start_of_work: list[Callable[[], None]] = []


@contextmanager
def redaction_scope() -> Iterator[None]:
    """Start a scope for secrets.

    What `hide` gets inside it is redacted until its end, also on threads that it starts.
    """
    for prepare in on_start_of_work:
        prepare()
    token = _work.set(WorkSecrets())
    try:
        yield
    finally:
        _work.reset(token)


def hide(keys: Iterable[str]) -> None:
    """Redact these credentials for the rest of this piece of work."""
    if work := _work.get(None):
        work.add(keys)


def hide_secrets_of(session: Any) -> None:
    """Redact its declared agent's credentials, and those that its model steps used, for the rest of this work."""
    hide_fingerprinted(session.id, session.key_fingerprints)
    if declared := registry.find_declaration(session.agent):
        hide(declared.secrets_in_use())


def hide_fingerprinted(session_id: object, stored: str) -> None:
    """Redact the keys that a session has these fingerprints of, for the rest of this piece of work."""
    if stored and (work := _work.get(None)):
        work.fingerprints = Fingerprints(session_id, stored)


def hide_likely_keys_in(error: BaseException) -> None:
    """Take whatever looks like a key in this error out of this work's errors. It is for code that fetches keys."""
    if work := _work.get(None):
        messages = _messages(traceback.TracebackException.from_exception(error, lookup_lines=False))
        work.guessed |= spellings(key for message in messages for key in likely_keys_in(message))


def _messages(error: traceback.TracebackException) -> Iterator[str]:
    yield str(error)
    for other in filter(None, (error.__cause__, error.__context__, *(error.exceptions or ()))):
        yield from _messages(other)


def fingerprints_to_store(session: Any) -> str:
    """Return a session's fingerprints, with those of this work's undeclared credentials, such as a tenant's."""
    work, stored = _work.get(None), session.key_fingerprints.split()
    undeclared = work.credentials - _declared_credentials(*_declarations_version()) if work else ()
    current = set(map(Fingerprints(session.id, "").of, undeclared)) if undeclared else set()
    if current <= set(stored):
        return str(session.key_fingerprints)
    return " ".join([*sorted(current), *[each for each in stored if each not in current][:OLD_FINGERPRINTS]])


def new_token() -> str:
    return f"lcb_{secrets.token_urlsafe(32)}"


def without_tokens(text: str) -> str:
    return TOKEN.sub(REDACTED, text)


def without_secrets(text: str) -> str:
    """Redact a result, an answer or any other text. For an error, use `error_without_secrets`."""
    return redacted(text, _spans(text))


def error_without_secrets(text: str) -> str:
    """Redact an error. That also takes out a password that is an ordinary word, and a key that was cut short."""
    spans, work = list(_spans(text)), _work.get(NO_WORK)
    return redacted(text, chain(spans, spans_in_error(text, work.credentials | work.guessed)))


def without_work_secrets(text: str) -> str:
    """Redact what another library reports. It imports no declarations, so it is safe while Django starts."""
    work = _work.get(NO_WORK)
    return without_tokens(redacted(text, chain(work.spans(text), spans_in_error(text, work.guessed))))


def safe_traceback(error: BaseException) -> str:
    """Format a traceback without secrets.

    Log this and not `exc_info`, which hands every frame's locals to error reporters.
    """
    return error_without_secrets("".join(traceback.format_exception(error)))


def storable(value: Any) -> Any:
    """Return a JSON value without its secrets.

    Jobs echo their callback URL, and a result goes on to the model and the API.
    """
    return _redacted(value) if any(_spans(jsontext.dumps(value))) else value


def _redacted(value: Any) -> Any:
    """Redact a JSON value part by part, since a secret may be a number, or begin in the middle of an escape."""
    match value:
        case str():
            return without_secrets(value)
        case dict():
            return {_redacted(key): _redacted(each) for key, each in value.items()}
        case list() | tuple():
            return [_redacted(each) for each in value]
    text = jsontext.dumps(value)
    return value if (safe := without_secrets(text)) == text else safe


class StreamRedactor:
    """Redacts text that comes in pieces. It holds back an end that may be the start of a secret."""

    def __init__(self) -> None:
        self._emitted = self._held = ""  # `_emitted` keeps only enough to see where a word starts

    def feed(self, piece: str) -> str:
        text, indexes = self._emitted + self._held + piece, (_declared(), _work.get(NO_WORK).index)

        def may_start_secret(at: int) -> bool:
            rest = text[at:]
            return bool(TOKEN_START.fullmatch(rest)) or any(each.has_one_that_starts_with(rest) for each in indexes)

        first = max(len(self._emitted), len(text) - max(TOKEN_CHARACTERS, *(each.longest for each in indexes)))
        return self._emit(text, next(filter(may_start_secret, range(first, len(text))), len(text)))

    def rest(self) -> str:
        return self._emit(text := self._emitted + self._held, len(text))

    def _emit(self, text: str, end: int) -> str:
        start = len(self._emitted)
        spans = merged(span for span in _spans(text) if span[0] >= start)
        end = next((first for first, last in spans if first < end < last), end)
        self._emitted, self._held = text[:end][-LOOK_BEHIND:], text[end:]
        return redacted(text[:end], (span for span in spans if span[1] <= end))[start:]


def _spans(text: str) -> Iterator[Span]:
    yield from (token.span() for token in TOKEN.finditer(text))
    yield from (declared := _declared()).spans(text)
    yield from _work.get(NO_WORK).spans(text, but_for=declared.secrets)


def _declared() -> SecretIndex:
    return _declared_index(*_declarations_version())


def _declarations_version() -> tuple[object, ...]:
    """Return a cache key for the declared credentials. It takes the same time however many agents there are."""
    return registry.version(), options().GITHUB_TOKEN, options().STREAM_REDIS_URL


@lru_cache(maxsize=1)
def _declared_credentials(version: object, github_token: str, redis_url: str) -> set[str]:
    declared = (secret for declaration in registry.declarations() for secret in declaration.secrets_in_use())
    return spellings([github_token, *credentials_among([("", redis_url)]), *declared])


@lru_cache(maxsize=1)
def _declared_index(*version: object) -> SecretIndex:
    return SecretIndex(_declared_credentials(*version))


class HideTokens(logging.Filter):
    """A log filter that redacts callback tokens and the current work's secrets.

    Django logs the path of every 4xx and 5xx, and its error mail prints the request. httpx logs every URL.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):  # uvicorn's formatter needs them as they are, one by one
            record.args = tuple(without_tokens(each) if isinstance(each, str) else each for each in record.args)
        if (safe := without_work_secrets(message := record.getMessage())) != message:
            record.msg, record.args = safe, ()
        if TOKEN.search(getattr(getattr(record, "request", None), "path", "")):
            if record.exc_info and record.exc_info[1]:
                record.exc_text = without_tokens("".join(traceback.format_exception(record.exc_info[1])))
            record.request = record.exc_info = None
        return True
