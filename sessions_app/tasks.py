"""The Celery tasks, and the hooks that tie this process's `Worker` to the life of a Celery worker."""

import os
import threading
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

from celery import shared_task, signals
from celery.concurrency import get_implementation
from celery.concurrency.thread import TaskPool as ThreadPool
from celery.worker.state import reserved_requests
from django.db import Error

from . import installed  # noqa: F401 (it registers the tasks)
from .declarations.system_checks import reasons_not_to_work
from .engine import wake
from .engine.jobs.base import TASKS, Task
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


def define_task(task: type[Task]) -> None:
    def run(*by_position: str, **by_name: str) -> None:
        worker.pool.submit(task.task, *by_position, *by_name.values())

    run.__name__ = task.task.rpartition(".")[2]
    run.__signature__ = Signature([Parameter(task.argument, Parameter.POSITIONAL_OR_KEYWORD)])  # type: ignore[attr-defined]
    shared_task(name=task.task, **OPTIONS)(run)


for each in TASKS.values():
    define_task(each)


@signals.worker_init.connect
def prepare(sender: Any, **kwargs: object) -> None:
    """Check that this worker can run agents, and join its pool.

    This runs before a prefork pool forks, so that its processes get what is set here.
    """
    reasons = reasons_not_to_work()
    tasks = [] if reasons else [task for task in TASKS if _reads_queue_of(task, sender.app)]
    pool = get_implementation(sender.pool_cls)
    if tasks and pool.is_green:
        reasons.append(NO_GREEN_POOL)
    if reasons:
        raise SystemExit("\n".join(["This worker cannot run Layover's agents:", *reasons]))
    worker.join_pool(CeleryPool(sender.concurrency, issubclass(pool, ThreadPool), reserved_requests.__len__), tasks)


@signals.worker_ready.connect
def begin(sender: Any, **kwargs: object) -> None:
    if not sender.pool.is_green:
        worker.sweeper.start()


@signals.task_received.connect
def note_work(request: Any, **kwargs: object) -> None:
    if request.name in TASKS:
        worker.heartbeat.took_work()


@signals.worker_shutdown.connect
def sign_off(**kwargs: object) -> None:
    worker.stopping.set()
    worker.for_each(lambda service: service.hand_back)
    with suppress(Error):
        worker.heartbeat.beat(stopped=True)


@signals.worker_shutting_down.connect
def hand_back(**kwargs: object) -> None:
    worker.stopping.set()


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def end_process(**kwargs: object) -> None:
    with suppress(Error):
        worker.for_each(lambda service: service.close)


@signals.worker_shutdown.connect
def exit_in_spite_of_handlers(**kwargs: object) -> None:
    """Force the process to exit soon if it has abandoned any work.

    Python waits for some threads at its exit, such as those in which an `async` handler runs blocking code.
    """
    if worker.has_left_work_behind:
        timer = threading.Timer(EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()  # guard: a worker exits in spite of handlers


def _reads_queue_of(task: str, app: Any) -> bool:
    copy = app.amqp.Queues(list(app.amqp.queues.values()), create_missing=True)  # routing adds the queues that it names
    route = app.amqp.Router(copy).route({"queue": queue} if (queue := wake.chosen_queue(task)) else {}, task, [""])
    return "queue" not in route or route["queue"].name in app.amqp.queues.consume_from
