import gc
import os
from typing import Any

from celery import Celery, bootsteps, signals
from celery.concurrency import get_implementation
from celery.concurrency.thread import TaskPool as ThreadPool

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sessions_app.site.settings")

app = Celery("layover")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for the threads that serve requests

WORKER_THREADS = 256  # they are started as they are needed, and most only wait for a model


@signals.celeryd_init.connect
def default_to_many_threads(conf: Any, options: dict[str, Any], **kwargs: object) -> None:
    """Give a thread pool `WORKER_THREADS` by default. Celery's default, one for each core, suits only processes."""
    if get_implementation(options.get("pool_cls") or options.get("pool") or conf.worker_pool) is ThreadPool:
        conf.worker_concurrency = conf.worker_concurrency or WORKER_THREADS


@signals.worker_ready.connect
def spare_imports_from_collection(**kwargs: object) -> None:
    """Exempt the objects made at start-up from garbage collection.

    Otherwise each full collection goes through them again, and stops every thread meanwhile.
    """
    gc.freeze()


@signals.setup_logging.connect
def keep_django_logging(**kwargs: object) -> None:
    """Stop Celery from replacing Django's LOGGING setting. That takes only a receiver for this signal."""


class ForgetPrefetched(bootsteps.StartStopStep):
    """A consumer step that stops Celery from putting prefetched messages back on the broker.

    A worker that loses Redis tries to, and in Celery 5.7 dies of that. The messages are only wake-ups, which the
    sweeper sends again.
    """

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, parent: Any) -> None:
        parent.task_consumer.channel.do_restore = False


app.steps["consumer"].add(ForgetPrefetched)
