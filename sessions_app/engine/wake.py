"""Waking workers. A message carries only an id, so losing it or sending it twice is harmless."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from uuid import UUID

from celery import current_app
from django.db import transaction
from kombu import Connection

from sessions_app.conf import options
from sessions_app.lock_waits import note_lock
from sessions_app.logs import logger

from .background import BackgroundSender
from .db.statements import MARK_DUE, execute, on_row

ADVANCE = "layover.advance"
RETRY_MODEL = "layover.retry_model"
RUN_TOOL = "layover.run_tool"
TEND_REMOTE = "layover.tend_remote"
SEND_CALLBACK = "layover.send_callback"
RELAY = "layover.relay"
BROKER_SECONDS = 2
FAILING_BROKER_SECONDS = 0.05
BACKLOG = 10_000

WakeUp = tuple[str, str]  # a task's name, and a row's id

in_user_code: ContextVar[bool] = ContextVar("layover_in_user_code", default=False)
_receivers: list[Callable[[WakeUp], None]] = []
_keeper: ContextVar[Callable[[WakeUp], bool] | None] = ContextVar("layover_wake_up_keeper", default=None)


def wake(task: str, row_id: object) -> None:
    """Send a wake-up after the commit, from another thread: a frozen broker delays no caller."""
    transaction.on_commit(lambda: _post((task, str(row_id))))


def mark_due(session_id: UUID) -> None:
    """Have a worker advance the session. This also locks its row."""
    note_lock(session_id)
    execute(on_row(MARK_DUE, session_id))
    wake(ADVANCE, session_id)


def chosen_queue(task: str) -> str | None:
    """Return the queue that the settings choose for a task. None leaves it to Celery's routes."""
    return (task == RUN_TOOL and options().TOOL_QUEUE) or options().QUEUE or None


@contextmanager
def received_by(receiver: Callable[[WakeUp], None]) -> Iterator[None]:
    """Divert this process's wake-ups from the broker to `receiver` during the block."""
    _receivers.append(receiver)
    try:
        yield
    finally:
        _receivers.remove(receiver)


@contextmanager
def keeping_first(wanted: Callable[[str], bool]) -> Iterator[list[WakeUp]]:
    """Intercept the block's first wake-up for a wanted task, and put it in the list.

    The caller must act on it, or `wake` it again.
    """
    kept: list[WakeUp] = []
    is_open, lock = True, threading.Lock()  # a thread that the block leaves behind may wake something later

    def keep(wake_up: WakeUp) -> bool:
        with lock:
            # guard: a wake-up is kept only while somebody will act on it
            if is_kept := is_open and not kept and wanted(wake_up[0]):
                kept.append(wake_up)
            return is_kept

    token = _keeper.set(keep)
    try:
        yield kept
    finally:
        _keeper.reset(token)
        with lock:
            is_open = False


def is_diverted() -> bool:
    """Whether wake-ups bypass the broker, as they do in a test."""
    return bool(_receivers)


def _post(wake_up: WakeUp) -> None:
    if (keep := _keeper.get()) and not in_user_code.get() and keep(wake_up):
        return
    if _receivers:
        _receivers[-1](wake_up)
    else:
        _sender(os.getpid()).put(wake_up)


class Publisher:
    """Sends wake-ups on its own broker connection, since the host's settings may let a publish block for minutes."""

    def __init__(self) -> None:
        self._connection: Connection | None = None
        self._failing = False
        self._sending: Future[bool] | None = None

    def send_or_give_up(self, wake_ups: Iterable[WakeUp]) -> bool:
        """Send from another thread, for a caller with other duties. False if they are not known to be sent in time.

        Not every wait of every broker's client has a time limit. While a send hangs, no other is begun.
        """
        if self._sending and not self._sending.done():
            return False
        seconds, batch = FAILING_BROKER_SECONDS if self._failing else BROKER_SECONDS, list(wake_ups)
        sending = self._sending = Future[bool]()
        threading.Thread(target=lambda: sending.set_result(self.send(batch)), name="layover-send", daemon=True).start()
        try:
            return sending.result(seconds)
        except TimeoutError:
            return False

    def send(self, wake_ups: Iterable[WakeUp]) -> bool:
        try:
            for task, row_id in wake_ups:
                current_app.send_task(
                    task, [row_id], queue=chosen_queue(task), connection=self.connect(), retry=False, ignore_result=True
                )
                self._failing = False
        except Exception as error:
            if not self._failing:
                logger.warning("The broker takes no wake-ups (%s). The sweeper will send them again.", error)
            self._failing = True
            self.close()
            return False
        return True

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.collect(socket_timeout=BROKER_SECONDS)

    def connect(self) -> Connection:
        if not self._connection:
            limits = {
                "socket_timeout": BROKER_SECONDS,  # these two are Redis's
                "socket_connect_timeout": BROKER_SECONDS,
                "read_timeout": BROKER_SECONDS,  # and these RabbitMQ's
                "write_timeout": BROKER_SECONDS,
                "max_retries": 0,
            }
            self._connection = current_app.connection_for_write(
                connect_timeout=BROKER_SECONDS, transport_options=limits
            )
        return self._connection


@cache
def _sender(pid: int) -> BackgroundSender[WakeUp]:
    return BackgroundSender("layover-wake", BACKLOG, Publisher().send)
