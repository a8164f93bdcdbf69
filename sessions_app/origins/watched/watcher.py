"""Following one server under its lease: connecting, and recording what was negotiated or what went wrong."""

import threading
import time
from contextlib import closing
from functools import partial

from django.db import InterfaceError, OperationalError
from django.db.models import Exists
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from sdk_bridge.copilot.errors import BridgeError
from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import RefusedProtocol, ServerError, Trouble
from sdk_bridge.copilot.watch.server import Server
from sessions_app.agents import CopilotServer
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine.background import run_in_background
from sessions_app.engine.db import Lease, LeaseLost, limited_transaction, run_all
from sessions_app.engine.errors import error_text
from sessions_app.engine.jobs import Host, JobError, JobOutcome, JobType, Retry, Snooze, StopSignal
from sessions_app.engine.wake import ADVANCE
from sessions_app.logs import logger
from sessions_app.models import Runtime
from sessions_app.redaction import safe_traceback

from .followed import Watching
from .models import WatchedServer
from .rounds import Rounds

REQUEST_SECONDS = 10.0
HAND_BACK_SECONDS = 3.0
OWN_FAULT = "layover"


class Watchers(JobType[WatchedServer]):
    """Starts a watcher for each declared server that no other worker follows.

    Each runs on a thread outside the pool, since watching never ends.
    """

    task, model, longest_pause = "", WatchedServer, 30
    gives_up = False

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.threads: dict[str, threading.Thread] = {}

    def after_sweep(self) -> None:
        if ADVANCE in self.host.tasks:  # a worker for handlers alone, or for a host's own tasks, follows none
            self.start_due()

    def start_due(self) -> None:
        run_all(*(partial(self._start_if_due, declaration) for declaration in registry.servers()))

    def hand_back(self) -> None:
        """Wait for the watchers to release their leases, so that the next worker need not wait for those to expire."""
        give_up_at = time.monotonic() + HAND_BACK_SECONDS
        for thread in list(self.threads.values()):
            thread.join(max(give_up_at - time.monotonic(), 0))

    def _start_if_due(self, declaration: CopilotServer) -> None:
        if self.host.stopping.is_set() or ((thread := self.threads.get(declaration.name)) and thread.is_alive()):
            return
        servers = self.rows().filter(name=declaration.name)
        found = servers.values_list("pk", Exists(servers.ready())).first()
        key, is_ready = found or (_create(declaration).pk, True)
        if is_ready and (lease := Lease.take(WatchedServer, key)):
            self.threads[declaration.name] = run_in_background("layover-watch", partial(self._hold, declaration, lease))

    def _hold(self, declaration: CopilotServer, lease: Lease[WatchedServer]) -> None:
        try:
            with self.host.renewer.holding(lease):
                lease.write(address=declaration.address.strip(), steer=bool(declaration.steer))
                self.finish(lease, _follow(declaration, lease, self.host.name(), self.host.stopping))
        except LeaseLost:
            logger.warning("server=%s Another worker took over.", declaration.name)

    def wake(self, row_id: object) -> None:
        """Send nothing: every worker's next sweep looks for due servers."""


def connect(declaration: CopilotServer) -> Server:
    return Server(declaration.address, declaration.token, min(REQUEST_SECONDS, options().LEASE_SECONDS / 2))


def _follow(declaration: CopilotServer, lease: Lease[WatchedServer], worker: str, stopping: StopSignal) -> JobOutcome:
    """Follow a server until the worker stops or something goes wrong. Then it is due again, for any worker."""
    try:
        with closing(connect(declaration)) as server:
            controls = Controls(server.link) if declaration.steer else None
            rounds = Rounds(Watching(declaration, lease, server, controls))
            _record_connection(lease, worker, server, controls)
            while not stopping.is_set():
                rounds.run_one()
    except (LeaseLost, OperationalError, InterfaceError):
        raise
    except Exception as error:
        return _after_trouble(lease, worker, error)
    return Snooze(0, fields={"attempts": 0})


def _create(declaration: CopilotServer) -> WatchedServer:
    """Create a server's row, or return the one that another worker has just created.

    The worker that loses that race meets the unique name, and its `Runtime` row is rolled back.
    """
    new_runtime = partial(Runtime.objects.create, worker="", refusal="No worker has reached it yet.")
    defaults = {"runtime": new_runtime, "due_at": Now(), "address": declaration.address.strip()}
    return WatchedServer.objects.get_or_create(name=declaration.name, defaults=defaults)[0]


def _record_connection(lease: Lease[WatchedServer], worker: str, server: Server, controls: Controls | None) -> None:
    protocol = server.link.protocol
    abilities = {"reads_unloaded": server.reads_journals, "takes_answers": bool(controls and controls.can_answer)}
    with limited_transaction():
        lease.renew(heard_at=Now(), last_error_code="", last_error="", failing_since=None, **abilities)
        _write_runtime(lease, worker, protocol.cli_version, protocol.version, "")
    lease.row.refresh_from_db(fields=["steer", *abilities])


def _after_trouble(lease: Lease[WatchedServer], worker: str, error: Exception) -> Retry:
    failure, is_servers_fault = error_text(error), isinstance(error, BridgeError)
    trouble = error.trouble if isinstance(error, ServerError) else Trouble.GARBAGE if is_servers_fault else OWN_FAULT
    with limited_transaction():
        lease.renew()
        lease.row = row = lease.read()  # a connection that worked has reset its attempts
        if isinstance(error, RefusedProtocol):
            _write_runtime(lease, worker, error.cli_version, error.reported, failure)
    if failure != row.last_error:
        logger.warning(
            "server=%s It cannot be watched: %s", row.name, failure if is_servers_fault else safe_traceback(error)
        )
    since = {"failing_since": Coalesce("failing_since", Now())}
    return Retry(JobError(trouble, failure or type(error).__name__), fields=since)


def _write_runtime(lease: Lease[WatchedServer], worker: str, cli_version: str, reported: object, refusal: str) -> None:
    Runtime.objects.filter(pk=lease.row.runtime_id).update(
        worker=worker,
        cli_version=error_text(cli_version)[:40],
        reported_protocol=reported,
        negotiated_protocol=None if refusal else reported,
        refusal=refusal,
        started_at=timezone.now(),
    )
