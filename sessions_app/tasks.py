"""The Celery tasks, and the hooks into a worker's life."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import shared_task, signals
from django.db import Error, InterfaceError, OperationalError, close_old_connections

from .checks import reasons_not_to_work
from .conf import options
from .engine import advance as advancing
from .engine import delegations, handlers, outbox, wake
from .engine.leases import stopping
from .engine.presence import presence
from .engine.runtimes import supervisor
from .engine.worker import Lane, OutageLane, start_sweeper
from .models import Session

logger = logging.getLogger("layover")

VERBS: dict[str, Callable[[str], None]] = {
    wake.ADVANCE: advancing.advance,
    wake.RETRY_MODEL: advancing.advance,
    wake.RUN_TOOL: handlers.run_tool,
    wake.TEND_REMOTE: delegations.tend_remote,
    wake.SEND_CALLBACK: outbox.send_callback,
    wake.RELAY: outbox.relay,
}
handler_lane, network_lane, outage_lane = Lane(), Lane(), OutageLane()
# A host's time limits are meant for its own tasks. Leases and deadlines bound these.
NO_LIMIT = 365 * 24 * 3600
OPTIONS: dict[str, Any] = {"ignore_result": True, "time_limit": NO_LIMIT, "soft_time_limit": NO_LIMIT}


@shared_task(name=wake.ADVANCE, **OPTIONS)
def advance(session_id: str) -> None:
    _perform(wake.ADVANCE, session_id)


@shared_task(name=wake.RETRY_MODEL, **OPTIONS)
def retry_model(session_id: str) -> None:
    """An advance after an outage. However many sessions wait for a provider, they get only some of the threads."""
    outage_lane.run(_retry_model, session_id)


@shared_task(name=wake.RUN_TOOL, **OPTIONS)
def run_tool(call_id: str) -> None:
    handler_lane.run(_perform, wake.RUN_TOOL, call_id)


@shared_task(name=wake.TEND_REMOTE, **OPTIONS)
def tend_remote(call_id: str) -> None:
    network_lane.run(_perform, wake.TEND_REMOTE, call_id)


@shared_task(name=wake.SEND_CALLBACK, **OPTIONS)
def send_callback(turn_id: str) -> None:
    network_lane.run(_perform, wake.SEND_CALLBACK, turn_id)


@shared_task(name=wake.RELAY, **OPTIONS)
def relay(turn_id: str) -> None:
    network_lane.run(_perform, wake.RELAY, turn_id)


def _retry_model(session_id: str) -> None:
    _perform(wake.RETRY_MODEL, session_id)
    with suppress(Error):
        outage_lane.after_try(failed=Session.objects.in_outage().filter(pk=session_id).exists())


def _perform(task: str, row_id: str) -> None:
    close_old_connections()
    try:
        VERBS[task](row_id)
    except (OperationalError, InterfaceError) as error:
        logger.warning("%s(%s) lost the database, and is left to the sweeper: %s", task, row_id, error)


@signals.worker_init.connect
def prepare(sender: Any, **kwargs: object) -> None:
    if reasons := reasons_not_to_work():
        raise SystemExit("\n".join(["This worker cannot run Layover's agents:", *reasons]))


@signals.worker_ready.connect
def begin(sender: Any, **kwargs: object) -> None:
    threads = sender.controller.concurrency
    if (options().QUEUE or sender.app.conf.task_default_queue) in sender.app.amqp.queues.consume_from:
        # The rest stay free to resume turns.
        handler_lane.width, network_lane.width = max(1, threads // 2), max(1, threads // 4)
        outage_lane.share(threads)
    start_sweeper()


@signals.task_received.connect
def note_work(request: Any, **kwargs: object) -> None:
    if request.name in VERBS:
        presence.took_work()


@signals.worker_shutdown.connect
def sign_off(**kwargs: object) -> None:
    with suppress(Error):
        presence.beat(stopped=True)


@signals.worker_shutting_down.connect
def hand_back(**kwargs: object) -> None:
    stopping.set()


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def stop_runtime(**kwargs: object) -> None:
    supervisor.stop()
