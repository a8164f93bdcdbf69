"""Callback tokens, and keeping them and provider keys out of whatever is logged, stored or shown."""

import logging
import re
import secrets
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.providers.provider import REDACTED, SHORTEST_KEY

from . import registry
from .conf import options

# The prefix lets a token be recognised in any text, with no lookup.
TOKEN = re.compile(r"lcb_[A-Za-z0-9_-]{43}")
TOKEN_START = re.compile(r"l|lc|lcb|lcb_[A-Za-z0-9_-]{0,42}")
# Keys that no declaration holds, such as a tenant's. A process does not keep them, since there may be very many.
_of_this_work: ContextVar[list[str]] = ContextVar("layover_secrets")


@contextmanager
def piece_of_work() -> Iterator[None]:
    """What is given to `hide` inside it is redacted until its end, also on the threads that it starts."""
    token = _of_this_work.set([])
    try:
        yield
    finally:
        _of_this_work.reset(token)


def hide(keys: Iterable[str]) -> None:
    hidden = _of_this_work.get([])
    hidden += [key for key in keys if key not in hidden]


def new_token() -> str:
    return f"lcb_{secrets.token_urlsafe(32)}"


def without_tokens(text: str) -> str:
    return TOKEN.sub(REDACTED, text)


def without_secrets(text: str) -> str:
    """For text from a runtime or a handler: providers quote a wrong key in their errors."""
    return without_tokens(_without_keys(_spellings(), text))


class StreamRedactor:
    """For text that comes in pieces. It holds back an end that may be the start of a secret."""

    def __init__(self) -> None:
        self._keys, self._held = _spellings(), ""

    def feed(self, piece: str) -> str:
        text = _without_keys(self._keys, self._held + piece)
        text, of_key = _split(text, lambda at: any(key.startswith(text[at : at + len(key)]) for key in self._keys))
        text, of_token = _split(clean := without_tokens(text), lambda at: TOKEN_START.fullmatch(clean, at))
        self._held = of_token + of_key
        return text

    def rest(self) -> str:
        held, self._held = self._held, ""
        return without_tokens(held)


def _split(text: str, is_start: Callable[[int], object]) -> tuple[str, str]:
    at = next(filter(is_start, range(len(text))), len(text))
    return text[:at], text[at:]


def _spellings() -> list[str]:
    """Each key as it is, and as it is in JSON, where a quote or a backslash is escaped."""
    keys = (key for key in map(str.strip, filter(None, _keys())) if len(key) >= SHORTEST_KEY)
    return list(dict.fromkeys(each for key in keys for each in (jsontext.dumps(key)[1:-1], key)))


def _without_keys(keys: list[str], text: str) -> str:
    for key in keys:
        text = text.replace(key, REDACTED)
    return text


def storable(value: Any) -> Any:
    """A JSON value without secrets. Jobs echo their callback URL, and a result goes on to the model and the API."""
    text = jsontext.dumps(value)
    return value if without_secrets(text) == text else _redacted(value)


def _redacted(value: Any) -> Any:
    """Part by part, since a secret may be a number, or begin in the middle of an escape."""
    match value:
        case str():
            return without_secrets(value)
        case dict():
            return {_redacted(key): _redacted(each) for key, each in value.items()}
        case list() | tuple():
            return [_redacted(each) for each in value]
    text = jsontext.dumps(value)
    return value if (safe := without_secrets(text)) == text else safe


def _keys() -> Iterator[str]:
    yield options().GITHUB_TOKEN
    for declaration in registry.declarations():
        yield from declaration.secrets_in_use()
    yield from _of_this_work.get(())


def safe_traceback(error: BaseException) -> str:
    """Log this and not `exc_info`, which hands every frame's locals to error reporters."""
    return without_secrets("".join(traceback.format_exception(error)))


class HideTokens(logging.Filter):
    """Django logs the path of every 4xx and 5xx, and its error mail prints the request."""

    def filter(self, record: logging.LogRecord) -> bool:
        if TOKEN.search(message := record.getMessage()):
            record.msg, record.args = without_tokens(message), ()
        if TOKEN.search(getattr(getattr(record, "request", None), "path", "")):
            if record.exc_info and record.exc_info[1]:
                record.exc_text = without_tokens("".join(traceback.format_exception(record.exc_info[1])))
            record.request = record.exc_info = None
        return True
