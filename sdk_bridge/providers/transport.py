"""Streaming HTTP requests that can be closed at any moment.

A blocking read cannot be interrupted, so the requests run on one event loop, in a thread of its own.
"""

import asyncio
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from queue import Empty, SimpleQueue
from typing import Self

import httpx

from sdk_bridge.event_loops import shared_loop

from .errors import Outage, ProviderError

CONNECT_SECONDS = 10.0
LINGER_SECONDS = 1.0
MAX_REPLY_BYTES = 64 * 2**20
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
NEVER_PROXIED = {"all://localhost": None, "all://127.0.0.1": None, "all://[::1]": None}

_starting = threading.Lock()


class StreamingPost:
    """One streaming POST request.

    `read` returns the response's body in pieces. Its `status` and `headers` are set before the first.
    """

    def __init__(self, url: httpx.URL, headers: httpx.Headers, content: bytes) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._pieces: SimpleQueue[bytes | Exception] = SimpleQueue()
        names = (*CA_VARIABLES, *PROXY_VARIABLES, *map(str.lower, PROXY_VARIABLES))
        with _starting:  # or each of the first requests would make a client
            client, self._loop = _client(os.getpid(), *map(os.environ.get, names)), shared_loop("models")
        request = client.build_request("POST", url, headers=headers, content=content)
        self._sending = asyncio.run_coroutine_threadsafe(self._send(client, request), self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """Cancel the request: at once after an error, or else after a short delay.

        The delay lets a complete reply's last bytes arrive, so that the connection can be reused.
        """
        self._loop.call_soon_threadsafe(self._loop.call_later, 0 if kind else LINGER_SECONDS, self._sending.cancel)

    def read(self, timeout: float) -> bytes | None:
        """Return the next piece of the body, b"" at its end, or None if nothing arrived in time."""
        with suppress(Empty):
            if isinstance(piece := self._pieces.get(timeout=timeout), Exception):
                raise _explained(piece) from None
            return piece
        return None

    async def _send(self, client: httpx.AsyncClient, request: httpx.Request) -> None:
        try:
            response = await client.send(request, stream=True)
            self.status, self.headers = response.status_code, response.headers
            size = 0
            try:
                async for piece in response.aiter_bytes():
                    if (size := size + len(piece)) > MAX_REPLY_BYTES:
                        raise ProviderError(f"sent a reply of over {MAX_REPLY_BYTES:,} bytes")
                    self._pieces.put(piece)
            finally:
                await response.aclose()
            self._pieces.put(b"")
        except Exception as error:
            self._pieces.put(error)


def _explained(error: Exception) -> Exception:
    if not isinstance(error, httpx.HTTPError):
        return error
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return ProviderError(f"has a certificate that is not trusted: {error}", "Name its CA's file in SSL_CERT_FILE.")
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    unreached = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
    return Outage(f"could not be reached ({cause})" if unreached else f"broke off the connection ({cause})")


@cache
def _client(pid: int, *variables: str | None) -> httpx.AsyncClient:
    """Return the shared HTTP client. The arguments are only its cache key: httpx reads the proxy variables itself."""
    trusted = httpx.create_ssl_context(trust_env=False)
    trusted.load_default_certs()
    for name in filter(os.environ.get, CA_VARIABLES):
        try:
            trusted.load_verify_locations(os.environ[name])
        except OSError as error:
            raise ProviderError(f"got no request, since the file in {name} cannot be used: {error}") from None
    return httpx.AsyncClient(
        verify=trusted,
        mounts=NEVER_PROXIED,
        timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # agents with different keys share this client
    )
