"""Running handlers on threads of their own, so that one that hangs gives its place in the pool back."""

import logging
import threading
from collections.abc import Callable

from django.db.models import Q
from django.db.models.functions import Now

from sessions_app.conf import options
from sessions_app.engine.calls.side_thread import SideThread, TimeUp, run_limited
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.own_connection import own_connection
from sessions_app.engine.declarations import Need
from sessions_app.engine.stop_signal import StopSignal
from sessions_app.models import Call, HungHandler, TerminalEvent
from sessions_app.models.work import in_seconds

from .renewal import Holding

logger = logging.getLogger("layover")

LEFT_BEHIND = "session=%s call=%s %s has not returned, and is left behind."
CLEAN_UP_SECONDS = 1.0  # for an `async` handler that has been cancelled
MOST_HUNG = 16  # of one tool, in one process: each has a thread, and may have a database connection


class RunningHandlers:
    def __init__(
        self,
        worker_name: Callable[[], str],
        stopping: StopSignal,
        holding: Holding,
    ) -> None:
        self._worker_name, self._stopping, self._holding = worker_name, stopping, holding
        self._slow: dict[Lease[Call], Call] = {}
        self._ended: set[object] = set()  # the ids of those among their calls that were cancelled, or are overdue
        self._hung: dict[SideThread[None], tuple[str, str]] = {}  # each with its agent and its tool
        self.has_given_up_any = False

    def too_many_hang(self, need: Need) -> bool:
        return list(self._hung.values()).count((need.agent, need.tool)) >= MOST_HUNG

    def run(self, lease: Lease[Call]) -> None:
        """Returns when the call's work does, or is no longer waited for. A result that comes later is still stored."""
        call = lease.row

        def is_unwanted() -> bool:
            self._slow[lease] = call
            # guard: a stopping worker gives up on handlers
            # guard: a hung handler is left behind
            if has_ended := call.pk in self._ended or self._stopping.is_overdue():
                self.has_given_up_any = True
            return has_ended

        try:
            run_limited(call.behaviour.due_work(lease), is_unwanted, clean_up_seconds=CLEAN_UP_SECONDS)
        except TimeUp as left:
            if not left.thread.wait(0):
                self._note_hung(call, left.thread)
        finally:
            self._slow.pop(lease, None)

    def look_for_ended_calls(self) -> None:
        """From another thread, since a handler has the connection of the thread that waits for it."""
        calls = Call.objects.filter(pk__in=[call.pk for call in self._slow.copy().values()])
        ended = calls.filter(Q(deadline__lte=Now()) | Q(terminal_event__source=TerminalEvent.Source.CANCEL))
        self._ended = set(ended.values_list("pk", flat=True)) if self._slow else set()

    def sign_off(self) -> None:
        """The process is about to end, and its hung handlers with it."""
        if self._hung:
            HungHandler.objects.filter(worker=self._worker_name()).delete()

    def _note_hung(self, call: Call, thread: SideThread[None]) -> None:
        logger.warning(LEFT_BEHIND, call.session_id, call.id, call.name)
        if not self._stopping.is_set():
            self._hung[thread] = call.session.agent, call.name
            threading.Thread(target=self._show_as_hung, args=(call, thread), name="layover-hung", daemon=True).start()

    def _show_as_hung(self, call: Call, thread: SideThread[None]) -> None:
        row = HungHandler(call_id=call.pk, worker=self._worker_name(), lease_until=in_seconds(options().LEASE_SECONDS))
        while True:
            with own_connection("Recording a hung handler", keep=False):
                row.save()
            if row.pk or thread.wait(options().LEASE_SECONDS):  # the database may be down, or full
                break
        with self._holding(Lease(row)):
            thread.wait()
        del self._hung[thread]
        with own_connection("Recording a hung handler", keep=False):
            HungHandler.objects.filter(pk=row.pk).delete()
