"""The web server, on a thread of its own."""

import resource
import socket
import threading
from contextlib import suppress

import uvicorn

IDLE_SECONDS = 120  # longer than a proxy keeps its connections, so that it never sends on one that is being closed
MOST_FILES = 65_536


class WebServer:
    def __init__(self, listening: socket.socket) -> None:
        config = uvicorn.Config(
            "sessions_app.site.asgi:application",
            http="httptools",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # a callback's path holds its token
            proxy_headers=False,  # Django decides which of a proxy's X-Forwarded headers to trust
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), name="layover-web", daemon=True)

    def start(self) -> None:
        """Each stream is an open file, and the usual limit is 1,024."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()
