"""One connection to an MCP server. All of it runs on the pool's event loop."""

import asyncio
import os
import ssl
import uuid
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context, ContextVar
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, TypeVar

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from sdk_bridge.reaper import Reaper
from sdk_bridge.redaction import redact_error

from . import calling, listing, logs
from .endings import NO_JSON_RPC_ERROR, CallEnding, Exchange, ending_of
from .errors import CallFailed, ConnectionLost, ServerFault, Unreachable
from .results import ResultUnreadable, result_of, unreadable
from .values import Address, Catalog, ListedTool, MCPResult, OnProgress

T = TypeVar("T")
MARK = "LAYOVER_MCP_CONNECTION"  # a variable that marks a server and its child processes for the reaper
START_SECONDS = 120  # `npx` and `uvx` may have to download it
CLOSE_SECONDS = 10  # for a server that never answers the request to end its session
STDERR_BYTES = 4000
EVENT_BYTES = 2**25
COOKIES: ContextVar[CookieJar] = ContextVar("layover_mcp_cookies")  # the jar for the current request


class MCPConnection:
    """One connection to an MCP server. It starts when it is made, or once the tasks in `after` have ended."""

    def __init__(self, address: Address, after: Sequence[asyncio.Task[None]] = ()) -> None:
        self._address = address
        self.id = uuid.uuid4().hex
        self.is_process = bool(address.command)
        self.cookies = CookieJar()
        self.catalog: Catalog | None = None  # the latest
        self._has_resources: bool | None = None  # cached after the first listing
        self.has_been_called = False
        self._has_session = False  # the server has given it a session id
        self._secrets = list(address.possible_secrets())
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._cause = ""
        self._http_status = 0  # of the latest error. It may be that of another call.
        self._stderr = b""
        self.calls = 0  # how many are in flight
        self.life = self._task(self._live(after), self.cookies)

    @property
    def is_open(self) -> bool:
        return not (self._closing.is_set() or self.life.done())

    @property
    def has_started(self) -> bool:
        return self._client.done()

    @property
    def is_stateless(self) -> bool:
        """Whether this is an HTTP connection with no session id and no cookies. Valid once it has listed the tools."""
        return not (self.is_process or self._has_session or len(self.cookies))

    def close(self) -> None:
        if self.is_open and not self.has_started:
            self.life.cancel()
        elif self.is_open and not self.is_process:
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, self.life.cancel)
        self._closing.set()

    async def list_tools(self) -> None:
        """Ask the server for its tools, and keep them in `catalog`. Raises `Unreachable`."""
        try:
            self.catalog = await self._while_alive(self._list(), self.cookies)
        except Exception as error:
            what = "did not list its tools" if self.has_started else "could not be reached or started"
            status = self._http_status if _innermost(error) in (NO_JSON_RPC_ERROR, "Not Found") else 0
            raise Unreachable(f"{what}: {self._describe(error, status)}") from None

    async def call(
        self, tool: ListedTool, arguments: dict[str, Any], cookies: CookieJar, on_progress: OnProgress
    ) -> MCPResult:
        """Call a tool, sending only these cookies, and add to the jar those that the server sets.

        Raises `Unreachable` or `CallFailed` where the outcome is known, and else `ServerFault` or `ConnectionLost`.
        """
        self.calls += 1
        self.has_been_called = True
        exchange = Exchange()
        try:
            work = calling.call_tool(self._client.result(), tool, arguments, exchange, on_progress)
            return result_of(await self._while_alive(work, cookies))
        except ResultUnreadable as error:
            return unreadable(self._without_secrets(str(error)))
        except (CallFailed, ServerFault) as error:
            raise type(error)(self._without_secrets(str(error))) from None
        except Exception as error:
            return self._after_error(error, exchange)
        finally:
            self.calls -= 1

    def _after_error(self, error: Exception, exchange: Exchange) -> MCPResult:
        words = self._describe(error, exchange.http_status)
        match ending_of(error, exchange):
            case CallEnding.NOT_SENT:
                raise Unreachable(f"did not get the call: {words}") from None
            case CallEnding.REFUSED:
                raise CallFailed(words) from None
            case CallEnding.UNREADABLE:  # pydantic's details quote the answer, and may cut a key in two
                return unreadable(words.partition(" [type=")[0])
            case CallEnding.FAULT:
                raise ServerFault(f"answered the call with an error: {words}") from None
        if self.is_process:  # so that the server's child processes end now
            self.close()
        raise ConnectionLost(f"was lost during the call: {words}") from None

    async def _list(self) -> Catalog:
        client = await asyncio.shield(self._client)
        if self._has_resources is None:
            self._has_resources = await listing.has_resources(client)
        return await listing.catalog_of(client, has_resources=self._has_resources)

    async def _while_alive(self, work: Coroutine[Any, Any, T], cookies: CookieJar) -> T:
        task = self._task(work, cookies)
        try:
            await asyncio.wait([task, self.life], return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not task.cancelled():
                return task.result()
            raise ConnectionError(self._cause or "the connection was closed")
        finally:
            task.cancel()  # this also sends the server a cancellation

    def _task(self, work: Coroutine[Any, Any, T], cookies: CookieJar) -> asyncio.Task[T]:
        """Start an asyncio task in a fresh context, since a connection outlives the work that opened it."""
        (context := Context()).run(logs.SECRETS.set, self._secrets)
        context.run(COOKIES.set, cookies)
        return asyncio.create_task(work, context=context)

    async def _live(self, after: Sequence[asyncio.Task[None]]) -> None:
        """Open the connection, and hold it open until `close`.

        The same task has to both enter and exit the `mcp` package's context managers.
        """
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(START_SECONDS):
                    if after:
                        await asyncio.wait(after)
                    transport = await stack.enter_async_context(self._http() if self._address.url else self._stdio())
                    middleware = [listing.read_page, calling.record_answer]
                    client = Client(transport, cache=None, validate_tool_results=False, middleware=middleware)
                    self._client.set_result(await stack.enter_async_context(client))
                await self._closing.wait()
        except Exception as error:
            self._cause = _innermost(error)

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async def add_cookies(request: httpx2.Request) -> None:
            httpx2.Cookies(COOKIES.get()).set_cookie_header(request)

        async def note_response(response: httpx2.Response) -> None:
            httpx2.Cookies(COOKIES.get()).extract_cookies(response)
            self._has_session |= MCP_SESSION_ID in response.headers
            if response.request.method == "POST" and response.is_error:
                self._http_status = response.status_code
            # After the call's own request, only a redirect of it counts. Others are replies to the server's requests.
            exchange = calling.EXCHANGE.get(None)
            if exchange and response.request.method == "POST" and exchange.http_status in (0, 307, 308):
                exchange.http_status = response.status_code

        async with httpx2.AsyncClient(
            headers=self._address.headers,
            timeout=httpx2.Timeout(30, read=None),  # a call has its own deadline
            verify=_tls(),
            event_hooks={"request": [add_cookies], "response": [note_response]},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # sessions may share this client
        ) as http:
            logs.filter_their_loggers()  # the client has only now imported its transport
            yield streamable_http_client(
                self._address.url, http_client=http, max_sse_event_size=EVENT_BYTES, keep_open_on_network_error=True
            )

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        loop, (ours, theirs), mark = asyncio.get_running_loop(), os.pipe(), os.urandom(16).hex()
        logs.filter_their_loggers()
        program, *arguments = self._address.command
        environment = {**dict(self._address.env), MARK: mark}
        parameters = StdioServerParameters(
            command=program, args=arguments, env=environment, cwd=self._address.cwd or None
        )
        with open(ours, "rb", buffering=0) as reading, open(theirs, "w") as stderr:  # noqa: PTH123
            reaper = Reaper(MARK, mark)
            loop.add_reader(reading, lambda: self._keep_stderr(reading.read(2**16)))
            try:
                yield stdio_client(parameters, stderr)
            finally:
                loop.remove_reader(reading)
                await asyncio.to_thread(reaper.reap)

    def _keep_stderr(self, more: bytes) -> None:
        self._stderr = (self._stderr + more)[-STDERR_BYTES:]

    def _describe(self, error: BaseException, http_status: int) -> str:
        words = _innermost(error).rstrip(".") + (f" (HTTP {http_status})" if http_status >= 300 else "")
        last = [] if _is_answer(error) else self._stderr.decode(errors="replace").split("\n")[-6:]
        wrote = " ".join(" ".join(last).split())
        return self._without_secrets(f"{words}." + (f" It last wrote: {wrote}" if wrote else ""))

    def _without_secrets(self, text: str) -> str:
        return redact_error(self._secrets, text)


@cache
def _tls() -> ssl.SSLContext:
    """Return the TLS context that all connections share.

    Loading the certificates takes longer than a handshake with a nearby server.
    """
    return httpx2.create_ssl_context()


def _is_answer(error: BaseException) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def _innermost(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _innermost(error.exceptions[0])
    return str(error) or type(error).__name__
