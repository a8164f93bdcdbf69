"""The threads on which a worker follows servers. They are outside its pool, since each lasts."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from django.db import connection

from sessions_app import registry
from sessions_app.agents import CopilotServer
from sessions_app.engine.db.leases import Lease, LeaseLost
from sessions_app.engine.db.own_connection import own_connection
from sessions_app.engine.db.stages import run_all
from sessions_app.engine.stop_signal import StopSignal
from sessions_app.engine.watch.watcher import follow, take_lease
from sessions_app.models import WatchedServer

from .renewal import Holding

logger = logging.getLogger("layover")

HAND_BACK_SECONDS = 3.0


class Watchers:
    def __init__(
        self,
        worker_name: Callable[[], str],
        stopping: StopSignal,
        holding: Holding,
    ) -> None:
        self._worker_name, self._stopping, self._holding = worker_name, stopping, holding
        self._threads: dict[str, threading.Thread] = {}

    def start_due(self) -> None:
        """Take each declared server that no worker follows."""
        run_all(*(partial(self._start_if_due, declaration) for declaration in registry.servers()))

    def _start_if_due(self, declaration: CopilotServer) -> None:
        is_ours = (thread := self._threads.get(declaration.name)) and thread.is_alive()
        if not is_ours and not self._stopping.is_set() and (lease := take_lease(declaration)):
            thread = threading.Thread(target=self._run, args=(declaration, lease), name="layover-watch", daemon=True)
            thread.start()
            self._threads[declaration.name] = thread

    def wait_for_hand_back(self) -> None:
        """After the stop signal, so that the next worker need not wait for the leases to expire."""
        give_up_at = time.monotonic() + HAND_BACK_SECONDS
        for thread in list(self._threads.values()):
            thread.join(max(give_up_at - time.monotonic(), 0))

    def _run(self, declaration: CopilotServer, lease: Lease[WatchedServer]) -> None:
        with own_connection(f"Watching {declaration.name}"), self._holding(lease):
            try:
                follow(declaration, lease, self._worker_name(), self._stopping)
            except LeaseLost:
                logger.warning("server=%s Another worker took over.", declaration.name)
        connection.close()
