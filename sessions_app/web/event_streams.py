"""Server-sent event responses for a follower's events. Under WSGI each holds a thread, so only a few are served."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from ag_ui import core as ag
from asgiref.sync import SyncToAsync, sync_to_async
from django.db import connections
from django.http import HttpRequest, StreamingHttpResponse

from sessions_app.conf import TAKES_ASYNC, options
from sessions_app.engine.streams.client_state import EventWithId
from sessions_app.engine.streams.loop import FollowingLoop
from sessions_app.engine.streams.readers import in_reader

from .stream_access import LOST, Access

KEEP_ALIVE = b": waiting\n\n"
HEADERS = {
    "Cache-Control": "no-cache, no-store, no-transform",
    "X-Accel-Buffering": "no",
    "Content-Encoding": "identity",  # or Django's GZipMiddleware would hold events back
}
SIGNED_OUT = ag.RunErrorEvent(message=LOST, code="not_authenticated")
STREAMS_ON_RUNSERVER = 100
EVENTS = "text/event-stream"

Encode = Callable[[list[Any]], bytes]


class TooManyStreams(Exception):
    pass


def encoded(batch: list[EventWithId]) -> bytes:
    lines = (
        f"{f'id: {key}' * bool(key)}\ndata: {event.model_dump_json(by_alias=True)}\n\n".lstrip() for event, key in batch
    )
    return "".join(lines).encode() or KEEP_ALIVE


def has_streams(request: HttpRequest) -> bool:
    """Whether this process can serve any streams."""
    return takes_async(request) or _wsgi_limit(request) > 0


@dataclass(frozen=True)
class _Stream:
    follower: FollowingLoop[Any]
    access: Access
    encode: Encode
    last_words: bytes  # the final chunk, if the user loses access

    def chunks(self) -> Iterator[bytes]:
        with closing(self.follower.batches()) as batches:
            for batch in batches:
                if self.access.is_due and not self.access.still_holds():
                    yield self.last_words
                    return
                yield self.encode(batch)

    async def async_chunks(self, has_own_thread: bool) -> AsyncIterator[bytes]:
        if has_own_thread:
            await _end_requests_thread()
        async with aclosing(self.follower.async_batches()) as batches:
            async for batch in batches:
                if self.access.is_due and not await in_reader(self.access.still_holds):
                    yield self.last_words
                    return
                yield self.encode(batch)


@contextmanager
def place_for_stream(
    request: HttpRequest, authorize: Callable[[], object], *, spare: int = 0
) -> Iterator[Callable[..., StreamingHttpResponse]]:
    """Reserve a slot for a stream, and yield the function that makes its response.

    Under WSGI, this raises `TooManyStreams` unless `spare` slots would stay free. `authorize` is called periodically
    while the stream is open, and the stream ends once it raises.
    """
    place = None if takes_async(request) else _Slot(_wsgi_limit(request) - spare)

    def respond(
        follower: FollowingLoop[Any], encode: Encode = encoded, kind: str = EVENTS, last_words: bytes = b""
    ) -> StreamingHttpResponse:
        stream = _Stream(follower, Access(request, authorize), encode, last_words or encoded([(SIGNED_OUT, "")]))
        body = place.taken_by(stream) if place else stream.async_chunks(hasattr(request, "scope"))
        return StreamingHttpResponse(body, content_type=kind, headers=HEADERS)

    try:
        yield respond
    finally:
        if place and not place.stream:
            place.close()


def takes_async(request: HttpRequest) -> bool:
    """Whether the server sends a response's body from an event loop."""
    return hasattr(request, "scope") or bool(request.META.get(TAKES_ASYNC))


async def _end_requests_thread() -> None:
    """Close the database connections of the request's thread, and end that thread.

    Django's ASGI handler gives a request's synchronous code a thread, and would keep it until the response ends.
    """
    await sync_to_async(connections.close_all)()
    context = SyncToAsync.thread_sensitive_context.get(None)
    if executor := context and SyncToAsync.context_to_thread_executor.pop(context, None):
        executor.shutdown(wait=False)


def _wsgi_limit(request: HttpRequest) -> int:
    """Return how many streams this process may serve under WSGI. The default leaves a thread for callbacks."""
    if (chosen := options().WSGI_STREAMS) is not None:
        return chosen
    if not request.META.get("wsgi.multithread"):
        return 0
    return STREAMS_ON_RUNSERVER if request.META.get("SERVER_SOFTWARE", "").startswith("WSGIServer/") else 1


class _Slot:
    """One of this process's slots for a stream under WSGI. Django closes it with its response."""

    _lock = threading.Lock()
    _taken: WeakSet["_Slot"] = WeakSet()  # a response that a middleware drops is never closed

    def __init__(self, limit: int) -> None:
        self.stream: _Stream | None = None
        with self._lock:
            if len(self._taken) >= limit:
                raise TooManyStreams(
                    f"This process serves at most {max(limit, 0)} streams at once (WSGI_STREAMS), since each holds one "
                    "of its threads. Try again, or serve the site over ASGI."
                )
            self._taken.add(self)

    def taken_by(self, stream: _Stream) -> "_Slot":
        self.stream = stream
        return self

    def __iter__(self) -> Iterator[bytes]:
        assert self.stream
        return self.stream.chunks()

    def close(self) -> None:
        with self._lock:
            self._taken.discard(self)
