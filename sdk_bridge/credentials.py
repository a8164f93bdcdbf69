"""Finding the credentials in a peer's configuration: its environment, headers, URL and command line. No I/O."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from . import jsontext
from .redaction import is_ordinary

NamedValues = Iterable[tuple[str, Any]]

# These match the end of a name, in lower case and with underscores between its words. So TOKEN_URL names no credential.
CREDENTIAL_NAME = re.compile(
    r"(password|passwd|passphrase|secret|token|(api|access|secret|private|subscription)_?key|_(pass|pwd|pat))$"
)
KEY_NAME = re.compile(r"(^|_)(key|auth|credentials?|sig|signature)$")  # as in STRIPE_KEY, but also in SORT_KEY
SETTING_NAME = re.compile(r"(^|_)(tz|timezone|lang|language|locale|region|name)$|^lc_")
GENERATED = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
# Values that are plainly no credentials: a word, two words joined by an underscore, a number, a date or a path.
SETTING = re.compile(r".{0,5}|([A-Z]?[a-z]{1,15}|[A-Z]{1,15})(_[A-Za-z]{1,15})?|[\d.:-]{1,11}|[~.]?/[A-Z]?[a-z]+(/.*)?")
SCHEME = re.compile(r"(bearer|basic) +(\S+)", re.IGNORECASE)
URL = re.compile(r"[A-Za-z][\w+.:-]*://\S*")
LOGIN = re.compile(r"://(?P<user>[^\s/?:@]*)(:(?!\d+[/?])(?P<password>\S*))?@(?P<host>[^\s/?@]*)")
PAIR = re.compile(r"""(?:^|[\s;&?])([\w.-]+)=("[^"]*"|'[^']*'|[^\s;&=][^\s;&]*)""")
HEADER_ARGUMENT = re.compile(r"([\w-]+):(?!//) *(.+)")
LONG_SEGMENT = 16  # a segment of a URL's path with at least this many characters may be a key
# In prose: a run of characters that has both letters and digits, or is longer than words are.
LIKELY_KEY = re.compile(r"(?<![\w+/-])(?:(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])[\w+/-]{6,}|[\w+/-]{20,})=*")


class Part(NamedTuple):
    text: str
    is_credential: bool  # True if its name or position marks it as one. False if it only may be one.


def credentials_among(values: NamedValues) -> Iterator[str]:
    """Yield the values whose name or position marks them as credentials, such as the password in a URL."""
    return (part.text for name, value in values for part in _parts(name, value) if part.is_credential)


def possible_credentials_among(values: NamedValues) -> Iterator[str]:
    """Yield the credentials, and every other value that is not plainly a setting."""
    parts = (part for name, value in values for part in _parts(name, value))
    return (part.text for part in parts if part.is_credential or not SETTING.fullmatch(part.text))


def named_arguments(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield a command's arguments as (option name, value), except those that only name what to run."""
    for before, argument in pairwise(command):
        if header := HEADER_ARGUMENT.fullmatch(argument):
            yield header[1], header[2]
        if before.startswith("--") and "=" not in before and not argument.startswith("-"):
            yield before, argument
        elif URL.fullmatch(argument) or PAIR.match(argument) or GENERATED.search(argument):
            yield "", argument


def likely_keys_in(text: str) -> Iterator[str]:
    """Yield the strings in a text that look like credentials, to catch those that have not been declared yet."""
    yield from LIKELY_KEY.findall(text)
    yield from credentials_among([*PAIR.findall(text), *(("", url) for url in URL.findall(text))])


def basic_credentials(user: str, password: str) -> Iterator[str]:
    """Yield the password, and its base64 form in a Basic `Authorization` header."""
    if password:
        yield password
        yield base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def _parts(name: str, value: Any) -> Iterator[Part]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            value = jsontext.loads_bounded(value)
    if isinstance(value, Mapping):
        for inner_name, inner in value.items():
            yield from _parts(str(inner_name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _parts(name, inner)
    elif isinstance(value, str):
        yield from _parts_of_text(re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).lower(), value.strip())


def _parts_of_text(name: str, text: str) -> Iterator[Part]:
    if name.endswith("authorization") or ((login := SCHEME.fullmatch(text)) and not is_ordinary(login[2])):
        yield from (Part(each, True) for each in _of_authorization(text))
    elif CREDENTIAL_NAME.search(f"_{name}") and not (name == "pwd" and text.startswith("/")):  # PWD is a folder
        yield Part(text, True)
    elif URL.fullmatch(text):
        yield from _parts_of_url(text)
    elif not SETTING_NAME.search(name):
        yield Part(text, bool(KEY_NAME.search(name) and GENERATED.search(text)))
    for inner_name, inner in PAIR.findall(text):  # of a query, a connection string or a cookie
        inner = inner.strip("\"'")
        for spelling in {inner, unquote(inner), unquote_plus(inner)}:
            yield from _parts(inner_name, spelling)
            if name.endswith("cookie") and not SETTING.fullmatch(spelling):
                yield Part(spelling, True)


def _of_authorization(text: str) -> Iterator[str]:
    scheme, _, credential = text.rpartition(" ")
    yield credential
    if scheme.strip().lower() == "basic":
        with suppress(ValueError):
            yield base64.b64decode(credential).decode().partition(":")[2]


def _parts_of_url(url: str) -> Iterator[Part]:
    if login := LOGIN.search(url):
        user, password = login["user"], login["password"]
        if password:
            yield from (Part(each, True) for each in (password, *basic_credentials(unquote(user), unquote(password))))
        if password and is_ordinary(password):  # a common word is recognisable only with its user and host
            yield Part(f"{user}:{password}@{login['host']}", True)
        if not password or GENERATED.search(user):  # the user name may be a token
            yield Part(user, bool(GENERATED.search(user)))
    rest = url[login.end() :] if login else url.partition("://")[2]
    segments = rest.partition("?")[0].split("/")[1:]
    yield from (Part(segment, False) for segment in segments if len(segment) >= LONG_SEGMENT)
