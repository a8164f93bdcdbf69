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
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from sdk_bridge.reaper import Reaper
from sdk_bridge.redaction import error_without

from . import logs
from .errors import CallFailed, ConnectionLost, Unreachable
from .results import listed_tool, result_of
from .values import Address, ListedTool, Result

T = TypeVar("T")
MARK = "LAYOVER_MCP_CONNECTION"  # in the environment of a server, and so of whatever that starts
START_SECONDS = 120  # `npx` and `uvx` may have to download it
CLOSE_SECONDS = 10  # for a server that never answers the request to end its session
MAX_TOOLS = 500
STDERR_BYTES = 4000
EVENT_BYTES = 2**25
NO_JSON_RPC_ERROR = "Server returned an error response"  # the package's words for an HTTP error, as from a proxy
COOKIES: ContextVar[CookieJar] = ContextVar("layover_mcp_cookies")  # of whoever makes the request


class Connection:
    """One connection to an MCP server. It starts when it is made, or once the tasks in `after` have ended."""

    def __init__(self, address: Address, after: Sequence[asyncio.Task[None]] = ()) -> None:
        self._address = address
        self.id = uuid.uuid4().hex
        self.is_process = bool(address.command)
        self.cookies = CookieJar()
        self.listed: list[ListedTool] | None = None  # the latest list
        self.has_been_called = False
        self._has_session = False  # the server has given it a session id
        self._secrets = list(address.possible_secrets())
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._cause = ""
        self._http_status = 0  # of the latest error. It may be that of another call.
        self._server_errors = 0  # answers with a 5xx so far
        self._stderr = b""
        self.calls = 0  # under way
        self.life = self._task(self._live(after), self.cookies)

    @property
    def is_open(self) -> bool:
        return not (self._closing.is_set() or self.life.done())

    @property
    def has_started(self) -> bool:
        return self._client.done()

    @property
    def is_stateless(self) -> bool:
        """Whether nothing tells its requests from another connection's. Ask once it has listed the tools."""
        return not (self.is_process or self._has_session or len(self.cookies))

    def close(self) -> None:
        if self.is_open and not self.has_started:
            self.life.cancel()
        elif self.is_open and not self.is_process:
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, self.life.cancel)
        self._closing.set()

    async def list_tools(self) -> None:
        """Ask the server for its tools, and keep them in `listed`. Raises `Unreachable`."""
        try:
            self.listed = await self._while_alive(self._list(), self.cookies)
        except Exception as error:
            what = "did not list its tools" if self.has_started else "could not be reached or started"
            raise Unreachable(f"{what}: {self._words(error)}") from None

    async def call(self, tool: str, arguments: dict[str, Any], cookies: CookieJar) -> Result:
        """Call a tool with only these cookies, and add to them those that the server sets."""
        self.calls += 1
        self.has_been_called = True
        server_errors = self._server_errors
        try:
            result = await self._while_alive(self._client.result().call_tool(tool, arguments), cookies)
        except Exception as error:
            if isinstance(error, ValidationError | RuntimeError):  # from the package, about an answer
                cause = error_without(self._secrets, _innermost(error))[:500]
                raise CallFailed(f"The tool ran, but its result cannot be read: {cause}") from None
            may_be_5xx = str(error) == NO_JSON_RPC_ERROR and self._server_errors > server_errors
            if _is_answer(error) and not may_be_5xx:
                raise CallFailed(self._words(error)) from None
            if self._address.command:  # so that what the server started ends now
                self.close()
            raise ConnectionLost(f"was lost during the call: {self._words(error)}") from None
        finally:
            self.calls -= 1
        try:
            return result_of(result)
        except CallFailed as error:
            raise CallFailed(error_without(self._secrets, str(error))) from None

    async def _list(self) -> list[ListedTool]:
        client, cursor = await asyncio.shield(self._client), None
        tools: dict[str, ListedTool] = {}
        for _ in range(MAX_TOOLS):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: listed_tool(tool) for tool in page.tools}
            if len(tools) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return sorted(tools.values(), key=lambda tool: tool.name)
        raise ValueError(f"it has more than {MAX_TOOLS} tools, or pages of them")

    async def _while_alive(self, work: Coroutine[Any, Any, T], cookies: CookieJar) -> T:
        task = self._task(work, cookies)
        try:
            await asyncio.wait([task, self.life], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise ConnectionError(self._cause or "the connection was closed")
        finally:
            task.cancel()  # which tells the server

    def _task(self, work: Coroutine[Any, Any, T], cookies: CookieJar) -> asyncio.Task[T]:
        """In a context of its own, since a connection outlives the work that opened it."""
        (context := Context()).run(logs.SECRETS.set, self._secrets)
        context.run(COOKIES.set, cookies)
        return asyncio.create_task(work, context=context)

    async def _live(self, after: Sequence[asyncio.Task[None]]) -> None:
        """One task has to both enter and leave the package's contexts."""
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(START_SECONDS):
                    if after:
                        await asyncio.wait(after)
                    transport = await stack.enter_async_context(self._http() if self._address.url else self._stdio())
                    client = Client(transport, cache=None, validate_tool_results=False)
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
                self._server_errors += response.is_server_error

        timeout = httpx2.Timeout(30, read=None)  # a call has its own deadline
        options: dict[str, Any] = {
            "timeout": timeout,
            "verify": _tls(),
            "event_hooks": {"request": [add_cookies], "response": [note_response]},
            "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # sessions may share this client
        }
        async with httpx2.AsyncClient(headers=self._address.headers, **options) as http:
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

    def _words(self, error: BaseException) -> str:
        words = _innermost(error)
        words += (
            f" (HTTP {self._http_status})" if self._http_status and words in (NO_JSON_RPC_ERROR, "Not Found") else ""
        )
        last = [] if _is_answer(error) else self._stderr.decode(errors="replace").split("\n")[-6:]
        wrote = " ".join(" ".join(last).split())
        return error_without(self._secrets, f"{words.rstrip('.')}." + (f" It last wrote: {wrote}" if wrote else ""))


@cache
def _tls() -> ssl.SSLContext:
    """One for all connections, since loading the certificates takes longer than a handshake with a near server."""
    return httpx2.create_ssl_context()


def _is_answer(error: BaseException) -> bool:
    return isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED


def _innermost(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _innermost(error.exceptions[0])
    return str(error) or type(error).__name__
