"""Following one server under its lease: connecting, and recording what was negotiated or what went wrong."""

import logging
from contextlib import closing

from django.db import InterfaceError, OperationalError
from django.db.models import Exists, OuterRef
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from sdk_bridge.copilot.errors import BridgeError
from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import RefusedProtocol, ServerError, Trouble
from sdk_bridge.copilot.watch.server import Server
from sessions_app.agents import CopilotServer
from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease, LeaseLost, back_off
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import error_text
from sessions_app.engine.stop_signal import StopSignal
from sessions_app.models import Runtime, WatchedServer
from sessions_app.models.work import in_seconds
from sessions_app.redaction import safe_traceback

from .followed import Watching
from .rounds import Rounds

logger = logging.getLogger("layover")

REQUEST_SECONDS = 10.0
LONGEST_BACK_OFF_SECONDS = 30
OWN_FAULT = "layover"


def take_lease(declaration: CopilotServer) -> Lease[WatchedServer] | None:
    """None while another worker follows the server, or it is backed off."""
    ready = WatchedServer.objects.ready()
    found = WatchedServer.objects.filter(name=declaration.name).values_list(
        "pk", Exists(ready.filter(pk=OuterRef("pk")))
    )
    key, is_ready = found.first() or (_create(declaration).pk, True)
    if lease := Lease.take(WatchedServer, key) if is_ready else None:
        lease.write(address=declaration.address.strip(), steer=bool(declaration.steer))
    return lease


def connect(declaration: CopilotServer) -> Server:
    return Server(declaration.address, declaration.token, min(REQUEST_SECONDS, options().LEASE_SECONDS / 2))


def follow(declaration: CopilotServer, lease: Lease[WatchedServer], worker: str, stopping: StopSignal) -> None:
    """Until the worker stops or something goes wrong. Then the server is due again, for any worker."""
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
        _record_trouble(lease, worker, error)
    else:
        lease.write(lease_until=None, due_at=Now(), attempts=0)


def _create(declaration: CopilotServer) -> WatchedServer:
    """Of two workers that do this at once, one meets the unique name, and takes its runtime back."""

    def new_runtime() -> Runtime:
        return Runtime.objects.create(worker="", refusal="No worker has reached it yet.")

    defaults = {"runtime": new_runtime, "due_at": Now(), "address": declaration.address.strip()}
    return WatchedServer.objects.get_or_create(name=declaration.name, defaults=defaults)[0]


def _record_connection(lease: Lease[WatchedServer], worker: str, server: Server, controls: Controls | None) -> None:
    protocol = server.link.protocol
    abilities = {"reads_unloaded": server.reads_journals, "takes_answers": bool(controls and controls.can_answer)}
    with limited_transaction():
        lease.renew(heard_at=Now(), trouble="", failure="", failing_since=None, **abilities)
        _write_runtime(lease, worker, protocol.cli_version, protocol.version, "")
    lease.row.refresh_from_db(fields=["steer", *abilities])


def _record_trouble(lease: Lease[WatchedServer], worker: str, error: Exception) -> None:
    row, failure = lease.row, error_text(error)
    is_servers = isinstance(error, BridgeError)
    trouble = error.trouble if isinstance(error, ServerError) else Trouble.GARBAGE if is_servers else OWN_FAULT
    with limited_transaction():
        lease.renew()
        before = lease.read()
        lease.write(
            lease_until=None,
            due_at=in_seconds(back_off(before.attempts, LONGEST_BACK_OFF_SECONDS)),
            trouble=trouble,
            failure=failure or type(error).__name__,
            failing_since=Coalesce("failing_since", Now()),
        )
        if isinstance(error, RefusedProtocol):
            _write_runtime(lease, worker, error.cli_version, error.reported, failure)
    if failure != before.failure:
        logger.warning("server=%s It cannot be watched: %s", row.name, failure if is_servers else safe_traceback(error))


def _write_runtime(lease: Lease[WatchedServer], worker: str, cli_version: str, reported: object, refusal: str) -> None:
    Runtime.objects.filter(pk=lease.row.runtime_id).update(
        worker=worker,
        cli_version=error_text(cli_version)[:40],
        reported_protocol=reported,
        negotiated_protocol=None if refusal else reported,
        refusal=refusal,
        started_at=timezone.now(),
    )
