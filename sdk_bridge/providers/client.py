"""One request to a provider, and its streamed reply."""

import time
from collections.abc import Callable, Generator, Iterator
from itertools import groupby

from sdk_bridge import jsontext
from sdk_bridge.redaction import redact_error

from .endpoint import Endpoint
from .errors import BadRequest, NoSuchAddress, Outage, ProviderError, Silence, Unauthorised, http_error
from .history import Delta, Ending, Request, RequestUsage, Response
from .sse import EventStream
from .transport import StreamingPost
from .wires.base import Reader

TICK_SECONDS = 0.25
KEPT_ALIVE_SECONDS = 3600  # a model whose thinking is hidden sends only pings, for as long as it thinks
ERROR_BYTES = 2**16
WRONG_WIRE = "Check its Provider's `base_url`, `type` and `wire_api`."


# Called for every billed request, with its usage and ending. The ending is empty for a reply that was broken off.
OnUsage = Callable[[RequestUsage, str], None]


def ask(
    endpoint: Endpoint, request: Request, silence_seconds: float, on_usage: OnUsage
) -> Generator[Delta, None, Response]:
    """Send a request, yield the reply's text as it arrives, and return the whole response.

    A tick with no text yields an empty delta. Closing the generator aborts the request.
    """
    keys: list[str] = []
    try:
        keys.append(endpoint.provider.current_key())
        try:
            return (yield from _ask_with(keys[0], endpoint, request, silence_seconds, on_usage))
        except Unauthorised:
            keys.append(endpoint.provider.current_key())  # the token may have expired in flight
            if keys[1] == keys[0]:
                raise
        return (yield from _ask_with(keys[1], endpoint, request, silence_seconds, on_usage))
    except ProviderError as error:
        secrets = [*keys, *endpoint.provider.possible_secrets()]  # providers quote a wrong key
        error.host, error.what = endpoint.host, redact_error(secrets, error.what)
        if isinstance(error, NoSuchAddress):
            error.remedy = f"The request went to {redact_error(secrets, endpoint.url.path)}. {error.remedy}"
        raise


def _ask_with(
    key: str, endpoint: Endpoint, request: Request, silence_seconds: float, on_usage: OnUsage
) -> Generator[Delta, None, Response]:
    reader, ending = endpoint.wire.reader(), ""
    try:
        with StreamingPost(endpoint.url, endpoint.headers(key), endpoint.body(request)) as post:
            response = yield from _Reading(post, reader, silence_seconds).run()
        if response.ending is Ending.BROKEN_OFF:
            raise Outage(f"broke off its reply ({response.reason})")
        ending = response.ending.value
        if response.ending is Ending.BAD_REQUEST:
            raise BadRequest(f"stopped its reply ({response.reason})")
        return response
    finally:
        if ending or reader.usage().input:
            on_usage(reader.usage(), ending)


class _Reading:
    def __init__(self, post: StreamingPost, reader: Reader, silence_seconds: float) -> None:
        self._post, self._reader, self._silence_seconds = post, reader, silence_seconds
        self._heard_at = self._progress_at = time.monotonic()
        self._start = b""  # the start of the body, in case it is an error and not a stream
        self._has_events = False
        self._done = False

    def run(self) -> Generator[Delta, None, Response]:
        stream = EventStream()
        try:
            for piece in self._pieces():
                yield from _joined([self._receive(data) for data in stream.feed(piece)]) or [Delta()]
            self._raise_unless_whole()
            return self._reader.response()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ProviderError(f"sent a reply that cannot be read ({error!r})", WRONG_WIRE) from None

    def _pieces(self) -> Iterator[bytes]:
        while not self._done and (piece := self._post.read(TICK_SECONDS)) != b"":
            self._raise_if_silent(has_heard=bool(piece))
            self._start += (piece or b"")[: ERROR_BYTES - len(self._start)]
            yield piece if piece and self._post.status == 200 else b""

    def _raise_if_silent(self, *, has_heard: bool) -> None:
        now = time.monotonic()
        self._heard_at = now if has_heard else self._heard_at
        if now - self._heard_at >= self._silence_seconds:
            raise Silence(f"was silent for the inactivity limit of {self._silence_seconds:g} s")
        if now - self._progress_at >= (limit := max(KEPT_ALIVE_SECONDS, self._silence_seconds)):
            raise Silence(f"sent nothing but pings for {limit:g} s")

    def _receive(self, data: str) -> Delta:
        self._has_events = True
        if data == "[DONE]":
            self._done = True
            self._reader.receive_done()
            return Delta()
        event = jsontext.loads_bounded(data)
        if event.get("type") not in ("ping", "keepalive"):
            self._progress_at = time.monotonic()
        self._done |= event.get("type") in ("message_stop", "response.completed", "response.incomplete")
        return self._reader.receive(event)

    def _raise_unless_whole(self) -> None:
        post, start = self._post, self._start.decode(errors="replace")
        if post.status != 200:
            raise http_error(post.status, post.headers, start)
        if not self._has_events and "event-stream" not in post.headers.get("content-type", ""):
            raise ProviderError(f"answered with no event stream: {' '.join(start.split())[:300]}", WRONG_WIRE)
        if not self._reader.ended:
            raise Outage("closed the connection before its reply had ended")


def _joined(deltas: list[Delta]) -> list[Delta]:
    """Join the text that arrived together, into one delta for each message."""
    groups = groupby((delta for delta in deltas if delta.text), lambda delta: (delta.message, delta.is_commentary))
    return [Delta("".join(delta.text for delta in group), *key) for key, group in groups]
