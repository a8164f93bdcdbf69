"""The Celery tasks, and the hooks that tie this process's `Worker` to the life of a Celery worker."""

import os
import threading
from contextlib import suppress
from typing import Any

from celery import shared_task, signals
from celery.concurrency import get_implementation
from celery.concurrency.thread import TaskPool as ThreadPool
from celery.worker.state import reserved_requests
from django.db import Error

from sdk_bridge.mcp.pool import close_connections

from .checks import reasons_not_to_work
from .engine import wake
from .engine.worker import Worker
from .engine.worker.pool import CeleryPool

worker = Worker()
# A host's time limits are meant for its own tasks. Leases and deadlines bound these.
NO_LIMIT = 365 * 24 * 3600
OPTIONS: dict[str, Any] = {"ignore_result": True, "time_limit": NO_LIMIT, "soft_time_limit": NO_LIMIT}
NO_GREEN_POOL = (
    "Its pool is gevent or eventlet, in which one blocking handler would stop every lease and deadline. "
    "Use --pool threads, or set LAYOVER['QUEUE'] to a queue that another worker reads."
)
EXIT_SECONDS = 3


@shared_task(name=wake.ADVANCE, **OPTIONS)
def advance(session_id: str) -> None:
    worker.submit(wake.ADVANCE, session_id)


@shared_task(name=wake.RETRY_MODEL, **OPTIONS)
def retry_model(session_id: str) -> None:
    """An advance after an outage. However many sessions wait for a provider, they get only some of the threads."""
    worker.submit(wake.RETRY_MODEL, session_id)


@shared_task(name=wake.RUN_TOOL, **OPTIONS)
def run_tool(call_id: str) -> None:
    worker.submit(wake.RUN_TOOL, call_id)


@shared_task(name=wake.TEND_REMOTE, **OPTIONS)
def tend_remote(call_id: str) -> None:
    worker.submit(wake.TEND_REMOTE, call_id)


@shared_task(name=wake.SEND_CALLBACK, **OPTIONS)
def send_callback(turn_id: str) -> None:
    worker.submit(wake.SEND_CALLBACK, turn_id)


@shared_task(name=wake.RUN_HOOK, **OPTIONS)
def run_hook(hook_id: str) -> None:
    worker.submit(wake.RUN_HOOK, hook_id)


@shared_task(name=wake.RELAY, **OPTIONS)
def relay(turn_id: str) -> None:
    worker.submit(wake.RELAY, turn_id)


@signals.worker_init.connect
def prepare(sender: Any, **kwargs: object) -> None:
    """Before a prefork pool forks, so that its processes get what is set here."""
    reasons = reasons_not_to_work()
    tasks = [] if reasons else [task for task in worker.tasks if _reads_queue_of(task, sender.app)]
    pool = get_implementation(sender.pool_cls)
    if tasks and pool.is_green:
        reasons.append(NO_GREEN_POOL)
    if reasons:
        raise SystemExit("\n".join(["This worker cannot run Layover's agents:", *reasons]))
    worker.join_pool(CeleryPool(sender.concurrency, issubclass(pool, ThreadPool), reserved_requests.__len__), tasks)


@signals.worker_ready.connect
def begin(sender: Any, **kwargs: object) -> None:
    if not sender.pool.is_green:
        worker.start_sweeping()


@signals.task_received.connect
def note_work(request: Any, **kwargs: object) -> None:
    if request.name in worker.tasks:
        worker.heartbeat.took_work()


@signals.worker_shutdown.connect
def sign_off(**kwargs: object) -> None:
    worker.stopping.set()
    worker.watchers.wait_for_hand_back()
    with suppress(Error):
        worker.heartbeat.beat(stopped=True)


@signals.worker_shutting_down.connect
def hand_back(**kwargs: object) -> None:
    worker.stopping.set()


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def end_process(**kwargs: object) -> None:
    worker.supervisor.stop()
    close_connections()
    with suppress(Error):
        worker.handlers.sign_off()


@signals.worker_shutdown.connect
def exit_in_spite_of_handlers(**kwargs: object) -> None:
    """Python waits for some threads at its exit, such as those in which an `async` handler runs blocking code."""
    if worker.handlers.has_given_up_any:
        timer = threading.Timer(EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()  # guard: a worker exits in spite of handlers


def _reads_queue_of(task: str, app: Any) -> bool:
    copy = app.amqp.Queues(list(app.amqp.queues.values()), create_missing=True)  # routing adds the queues that it names
    route = app.amqp.Router(copy).route({"queue": queue} if (queue := wake.chosen_queue(task)) else {}, task, [""])
    return "queue" not in route or route["queue"].name in app.amqp.queues.consume_from
