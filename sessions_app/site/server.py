"""The web server and a Celery worker in one process, so that one `kill` stops everything."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import OperationalError

from sdk_bridge.copilot.download import pinned_runtime
from sdk_bridge.copilot.errors import DownloadError
from sessions_app.conf import options
from sessions_app.declarations import registry

from .celery import WORKER_THREADS, app
from .web import WebServer

EVERY_INTERFACE = ("0.0.0.0", "::")


class Server:
    def __init__(self, host: str, port: int) -> None:
        """Bind the port at once, since the public URL defaults to this address."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot listen on {host}, port {port}: {error}. Try another --port.") from None
        name = socket.gethostname() if host in EVERY_INTERFACE else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"
        settings.ALLOWED_HOSTS.append(name)
        settings.LAYOVER.setdefault("PUBLIC_URL", self.url)
        options.cache_clear()

    def prepare(self, report: Callable[[str], object], *, worker: bool = True) -> None:
        try:
            if worker and registry.needs_runtime() and not options().COPILOT_CLI_PATH:
                pinned_runtime(report)
            call_command("migrate", verbosity=0, interactive=False)
        except DownloadError as error:
            raise CommandError(str(error)) from None
        except OperationalError as error:
            raise CommandError(f"Cannot use the database: {error}") from None

    def run(self, on_serving: Callable[[], object], threads: int = WORKER_THREADS) -> None:
        """Serve until SIGTERM or Ctrl-C. With `threads`, a worker has the main thread, and so the signals."""
        web = WebServer(self._socket)
        on_serving()
        web.start()
        try:
            if threads:
                self._work(threads)
            else:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()
        finally:
            web.stop()

    def _work(self, threads: int) -> None:
        in_process = settings.CELERY_BROKER_URL.startswith("memory:")
        app.Worker(
            hostname=f"serve-{os.getpid()}@{socket.gethostname()}",
            pool="threads",
            concurrency=threads,
            prefetch_multiplier=0 if in_process else 1,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
