"""What a Celery worker makes of its host's queues and routes."""

from types import SimpleNamespace

import pytest
from celery import Celery

from sessions_app import tasks
from sessions_app.engine.worker import Worker

ROUTED = {"task_routes": {"layover.*": {"queue": "agents"}}}


@pytest.mark.parametrize(
    ("celery", "layover", "queues", "task_count", "handler_threads"),
    [
        ({}, {}, None, 7, 8),
        (ROUTED, {}, "agents", 7, 8),
        (ROUTED, {}, None, 0, 16),
        (ROUTED, {"QUEUE": "ours"}, "ours", 7, 8),
        ({}, {"TOOL_QUEUE": "tools"}, "tools", 1, 16),
        ({"task_routes": {"layover.run_tool": {"queue": "tools"}}}, {}, "celery", 6, 8),
    ],
)
def test_a_worker_knows_which_tasks_reach_it(
    monkeypatch, configure, celery, layover, queues, task_count, handler_threads
):
    configure(**layover)
    app = Celery(set_as_current=False, fixups=[], changes=celery)
    app.amqp.queues.select(queues)
    read = list(app.amqp.queues.consume_from)
    monkeypatch.setattr(tasks, "worker", worker := Worker())

    tasks.prepare(SimpleNamespace(app=app, pool_cls="threads", concurrency=16))

    assert (len(worker.heartbeat.tasks), worker.pool.handler_share.width) == (task_count, handler_threads)
    assert list(app.amqp.queues.consume_from) == read
