"""HTTP requests that are bounded in time and size, follow no redirect, and log no URL."""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from . import jsontext
from .address_policy import AddressPolicy
from .remote import PEER_DOWN, OutboundPost, RemoteError

T = TypeVar("T")

CONNECT_SECONDS = 5.0
REQUEST_SECONDS = 30.0
MAX_REPLY_BYTES = 2**16
HEADERS = {"User-Agent": "layover", "Accept-Encoding": "identity", "Content-Type": "application/json"}


class TooLong(RemoteError):
    """A response's body is over its size limit."""


@dataclass(frozen=True)
class Reply:
    status: int
    fields: dict[str, Any]  # empty unless the body is a JSON object

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def error(self) -> str:
        return jsontext.as_text(self.fields.get("error"))[:500]

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.error}" if self.error else f"HTTP {self.status}"

    def refusal(self) -> RemoteError:
        is_busy = self.status in (408, 425, 429, 503)  # these statuses say that the request was not carried out
        words, code = f"It answered HTTP {self.status}", PEER_DOWN if self.status in (502, 503, 504) else ""
        return RemoteError(
            words, quote=self.error, code=code, transient=is_busy or self.status >= 500, was_sent=not is_busy
        )

    @classmethod
    def read(cls, response: httpx.Response) -> "Reply":
        fields = None
        with suppress(ValueError, RemoteError):
            fields = jsontext.loads_bounded(b"".join(chunks(response, MAX_REPLY_BYTES)).decode())
        return cls(response.status_code, fields if isinstance(fields, dict) else {})


@cache
def tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@contextmanager
def failures_as_remote_errors() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        problem = f"It could not be reached ({type(error).__name__}: {error})"
        raise RemoteError(problem, code=PEER_DOWN, transient=True, was_sent=was_sent) from None


def chunks(response: httpx.Response, limit: int) -> Iterator[bytes]:
    give_up, size = time.monotonic() + REQUEST_SECONDS, 0
    for chunk in response.iter_raw():
        size += len(chunk)
        if size > limit:
            raise TooLong(f"Its answer is over {limit:,} bytes long.", transient=True)
        if time.monotonic() > give_up:
            raise RemoteError(f"Its answer took over {REQUEST_SECONDS:g} s.", transient=True)
        yield chunk


def client(token: str, basic_auth: tuple[str, str] | None, seconds: float) -> httpx.Client:
    """Return a client for a declared remote agent, which may be silent for up to `seconds` at a time."""
    headers = {**HEADERS, **({"Authorization": f"Bearer {token.strip()}"} if token else {})}
    timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
    return httpx.Client(headers=headers, auth=basic_auth, timeout=timeout, verify=tls())


def host_of(text: str) -> str:
    """Return a URL's host, or "" unless the text is an absolute http or https URL."""
    try:
        url = httpx.URL(text)  # the request uses the same parser, so it goes to the host that was checked
        urlsplit(text)  # later code parses the URL with this too, and it refuses some that httpx accepts
        return url.host if url.scheme in ("http", "https") and 0 <= (url.port or 0) < 2**16 else ""
    except (httpx.InvalidURL, ValueError):
        return ""


def post_guarded(post: OutboundPost, policy: AddressPolicy) -> Reply:
    return _guarded("POST", post.url, post.headers, jsontext.dumps(post.body).encode(), policy, Reply.read)


def get_guarded(url: str, limit: int, policy: AddressPolicy, seconds: float | None = None) -> bytes:
    def read(response: httpx.Response) -> bytes:
        if not response.is_success:
            raise Reply.read(response).refusal()
        return b"".join(chunks(response, limit))

    if not host_of(url):
        raise RemoteError("It is no http or https URL.")
    return _guarded("GET", url, {}, b"", policy, read, seconds)


def _guarded(
    method: str,
    url: str,
    headers: dict[str, str],
    content: bytes,
    policy: AddressPolicy,
    read: Callable[[httpx.Response], T],
    seconds: float | None = None,
) -> T:
    """Send a request to a URL that an outsider chose, connecting only to addresses that `policy` allows.

    It uses a bare transport, because the URL may hold a secret and `httpx.Client` would log it.
    """
    target = httpx.URL(url)
    host = target.raw_host.decode()
    timeout = httpx.Timeout(seconds or REQUEST_SECONDS, connect=seconds or CONNECT_SECONDS)
    extensions = {"sni_hostname": host, "timeout": timeout.as_dict()}
    headers = {**HEADERS, **headers, "Host": target.netloc.decode()}

    def send(address: str) -> T:
        to = target.copy_with(host=address)
        with httpx.HTTPTransport(verify=tls()) as transport:
            request = httpx.Request(method, to, headers=headers, content=content, extensions=extensions)
            return read(transport.handle_request(request))

    *others, last = policy.resolve(host)[:4]
    with failures_as_remote_errors():
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return send(address)
        return send(last)
