"""The ASGI entry point. Requests run on a few threads as under WSGI, and only open streams on the event loop.

Django's own ASGI handler starts a thread and a database connection for each request, which would be most of a
callback's cost.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast
from urllib.parse import unquote_to_bytes

import django
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponseBase

from sessions_app.conf import TAKES_ASYNC
from sessions_app.lock_waits import ATTEMPT, LOCK_SECONDS, Attempt

from .waiting_room import WaitingRoom

django.setup(set_prefix=False)

from sessions_app.api.bodies import MAX_BODY_BYTES, TooLarge  # noqa: E402 (Django has to be set up first)

THREADS = 8
MOST_BYTES = 4 * MAX_BODY_BYTES  # below this, the views refuse and record
BYTES_IN_MEMORY = 2**19
SILENCE_SECONDS = 120
ASYNC_BODIES = "layover.async_bodies"  # in the WSGI environment, a list that `Handler` adds to

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Handler(WSGIHandler):
    """Django's WSGI handler, which also hands an asynchronous body to the server by way of the environment.

    What the handler returns may not be Django's response: Sentry, for one, wraps it in a plain iterable. Reading that
    would hold a thread, and send nothing, until the stream ended.
    """

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        bodies = request.META[ASYNC_BODIES]
        response: Any = super().get_response(request)
        if getattr(response, "is_async", False):
            bodies.append(response.streaming_content)
        return cast(HttpResponseBase, response)


_handler = Handler()
_threads = ThreadPoolExecutor(THREADS, "layover-web")
_waiting_room = WaitingRoom(LOCK_SECONDS)


async def application(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        raise ValueError(f"Layover serves HTTP, and not {scope['type']}.")
    with SpooledTemporaryFile(BYTES_IN_MEMORY) as body:
        try:
            await _read_body(scope, receive, body)
        except (ConnectionError, TimeoutError):
            return await _refuse(send, 408, "The body did not arrive.")
        except TooLarge as error:
            if not scope["path"].rstrip("/").endswith("/a2a"):
                return await _refuse(send, error.status_code, str(error))
            body.seek(MOST_BYTES)  # the view goes by this length, and refuses in JSON-RPC's form
        loop, respond = asyncio.get_running_loop(), partial(_respond, scope, body, body.tell())
        start, content = await _waiting_room.answer(
            scope["path"], lambda attempt: loop.run_in_executor(_threads, respond, attempt)
        )
    await send(start)
    if isinstance(content, bytes):
        return await send({"type": "http.response.body", "body": content})
    return await _stream(content, receive, send)


async def _read_body(scope: Message, receive: Receive, body: IO[bytes]) -> None:
    if int(dict(scope["headers"]).get(b"content-length", 0)) > MOST_BYTES:
        raise TooLarge
    message: Message = {"more_body": True}
    while message.get("more_body"):
        async with asyncio.timeout(SILENCE_SECONDS):
            message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body.write(message.get("body", b""))
        if body.tell() > MOST_BYTES:
            raise TooLarge


def _respond(
    scope: Message, body: IO[bytes], length: int, attempt: Attempt
) -> tuple[Message, bytes | AsyncIterator[bytes]]:
    start: Message = {"type": "http.response.start"}

    def start_response(status: str, headers: list[tuple[str, str]], error: object = None) -> Any:
        start["status"] = int(status[:3])
        start["headers"] = [(name.encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers]

    bodies: list[AsyncIterator[bytes]] = []
    environment = _environment(scope, body, length) | {ATTEMPT: attempt, ASYNC_BODIES: bodies}
    response: Any = _handler(environment, start_response)
    try:
        return start, bodies[0] if bodies else b"".join(response)
    finally:
        response.close()  # which ends the request on this thread, also for a stream


def _environment(scope: Message, body: IO[bytes], length: int) -> dict[str, Any]:
    headers: dict[str, str] = {}
    for name, value in ((name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]):
        if "_" not in name:  # or it could pose as a header that a proxy sets
            key = f"HTTP_{name.upper().replace('-', '_')}"
            headers[key] = f"{headers[key]}{'; ' if name == 'cookie' else ','}{value}" if key in headers else value
    root, (host, port) = scope.get("root_path", ""), scope.get("server") or ("localhost", 0)
    body.seek(0)
    return {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": root,
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).decode("latin-1").removeprefix(root),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "CONTENT_TYPE": headers.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(length),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "REMOTE_ADDR": (scope.get("client") or [""])[0],
        "wsgi.url_scheme": scope.get("scheme", "http"),
        "wsgi.input": body,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        TAKES_ASYNC: True,
        **headers,
    }


async def _stream(content: AsyncIterator[bytes], receive: Receive, send: Send) -> None:
    """Send a streaming body until it ends or the client disconnects."""

    async def write() -> None:
        async for piece in content:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    writing, leaving = asyncio.create_task(write()), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([writing, leaving], return_when=asyncio.FIRST_COMPLETED)
        if writing.done():
            writing.result()
    finally:
        writing.cancel()
        leaving.cancel()


async def _refuse(send: Send, status: int, message: str) -> None:
    body = json.dumps({"ok": False, "error": message}).encode()
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body)),
        (b"connection", b"close"),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
