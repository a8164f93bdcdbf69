"""HTTP requests that are bounded in time and size, follow no redirect, and log no URL."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from . import jsontext
from .address_policy import AddressPolicy
from .remote import RemoteError

CONNECT_SECONDS = 5.0
REQUEST_SECONDS = 30.0
MAX_REPLY_BYTES = 2**16
HEADERS = {"User-Agent": "layover", "Accept-Encoding": "identity", "Content-Type": "application/json"}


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
        return RemoteError(f"It answered {self}", transient=self.status in (408, 425, 429) or self.status >= 500)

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
        raise RemoteError(f"It could not be reached ({type(error).__name__}: {error})", transient=True) from None


def chunks(response: httpx.Response, limit: int) -> Iterator[bytes]:
    give_up, size = time.monotonic() + REQUEST_SECONDS, 0
    for chunk in response.iter_raw():
        size += len(chunk)
        if size > limit or time.monotonic() > give_up:
            raise RemoteError(f"Its answer is over {limit:,} bytes or {REQUEST_SECONDS:g} s long.", transient=True)
        yield chunk


def post_guarded(url: str, body: Any, policy: AddressPolicy) -> Reply:
    """Post to a URL that an outsider chose. It may hold a secret, and `httpx.Client` would log it."""
    target = httpx.URL(url)
    host = target.raw_host.decode()
    extensions = {"sni_hostname": host, "timeout": httpx.Timeout(REQUEST_SECONDS, connect=CONNECT_SECONDS).as_dict()}
    headers, content = {**HEADERS, "Host": target.netloc.decode()}, jsontext.dumps(body).encode()

    def post(address: str) -> Reply:
        to = target.copy_with(host=address)
        with httpx.HTTPTransport(verify=tls()) as transport:
            request = httpx.Request("POST", to, headers=headers, content=content, extensions=extensions)
            return Reply.read(transport.handle_request(request))

    *others, last = policy.resolve(host)[:4]
    with failures_as_remote_errors():
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return post(address)
        return post(last)
