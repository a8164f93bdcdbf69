"""The web server, on a thread of its own."""

import resource
import socket
import threading
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 120  # longer than a proxy keeps its connections, so that it never sends on one that is being closed
STOP_SECONDS = 5
MOST_FILES = 65_536
MOST_HEADER_BYTES = 2**18


class Connection(H11Protocol):
    """An HTTP connection that closes when its client stalls.

    It uses h11, because httptools drops the body of a request that offers an upgrade, as Java's and `curl --http2` do.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # Without this, a body waits 40 ms for the ACK of the headers. asyncio sets it only on its own sockets.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._end_if_stalled(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Close the connection at once if it is mid-response. A stream may last for days, and its client reconnects."""
        if self.cycle and self.cycle.response_started and not self.cycle.response_complete:
            self.transport.close()
        else:
            super().shutdown()

    def _end_if_stalled(self, last_wait: object) -> None:
        """Abort the connection if it has waited for its client with no progress since the last check.

        Otherwise uvicorn would wait for ever for a request's headers, and for a client to read.
        """
        unsent = self.transport.get_write_buffer_size()
        waits_for_client = unsent or not self.cycle or self.cycle.response_complete
        wait = (self.cycle, unsent) if waits_for_client else None
        if wait and wait == last_wait:
            self.transport.abort()
        self._next_check = self.loop.call_later(IDLE_SECONDS, self._end_if_stalled, wait)


class WebServer:
    def __init__(self, listening: socket.socket) -> None:
        config = uvicorn.Config(
            "sessions_app.site.asgi:application",
            http=Connection,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # a callback's path holds its token
            proxy_headers=False,  # Django decides which of a proxy's X-Forwarded headers to trust
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            h11_max_incomplete_event_size=MOST_HEADER_BYTES,
            limit_concurrency=_raise_file_limit() * 3 // 4,  # the rest are for the worker
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), name="layover-web", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(STOP_SECONDS)


def _raise_file_limit() -> int:
    """Raise the limit on open files, and return it. Each stream is an open file, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
