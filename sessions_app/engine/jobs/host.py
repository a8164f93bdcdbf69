"""What a job gets from the worker that runs it."""

import os
import socket
from collections.abc import Callable
from typing import TypeVar, cast

from sessions_app.engine.db import run_all

from .renewal import Renewer
from .stop_signal import StopSignal

S = TypeVar("S", bound="Service")


class Service:
    """A part of a worker. Each worker makes its own instance, so it can keep state between jobs."""

    def __init__(self, host: "Host") -> None:
        self.host = host

    @classmethod
    def register(cls) -> None:
        """Give this service to every worker that is made from now on."""
        SERVICES.append(cls)

    def check_running_work(self) -> None:
        """Look after work that is under way. The thread that renews leases calls this about twice a second."""

    def after_sweep(self) -> None:
        """Do housekeeping on the sweeper's thread. It must be quick."""

    def hand_back(self) -> None:
        """Give up long-lived leases, once the stop signal is set."""

    def close(self) -> None:
        """Release what this process holds, since it is about to end."""


SERVICES: list[type[Service]] = []


class Host:
    """A worker's name, stop signal, lease renewal and services. `host[SomeService]` gives that service."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.stopping = StopSignal()  # once set, it takes no more work, and hands back the turns that it has
        self.renewer = Renewer(each_round=lambda: self.for_each(lambda service: service.check_running_work))
        self.tasks: list[str] = []  # the Celery tasks whose queues it reads
        self.has_left_work_behind = False
        self._services = {kind: kind(self) for kind in SERVICES}

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self._services[kind])

    def name(self) -> str:
        """Return the worker's name. Each child of a prefork pool has its own."""
        return self._name or f"{socket.gethostname()}:{os.getpid()}"

    def for_each(self, method: Callable[[Service], Callable[[], object]]) -> None:
        """Call one method of every service, even if some of them raise."""
        run_all(*map(method, self._services.values()))
