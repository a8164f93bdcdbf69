"""The job that advances a session, and what a worker keeps for that: its runtimes, and the sessions loaded there."""

import threading
from typing import Any

from django.db.models import F, Value

from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.locks import lock_parent
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.declarations import Need
from sessions_app.engine.jobs.base import JobType, Lane
from sessions_app.engine.jobs.host import Host, Service
from sessions_app.engine.jobs.outcomes import Done, Fail, Outcome, Snooze
from sessions_app.engine.news.sending import announce_change
from sessions_app.engine.turns import end_turn
from sessions_app.engine.wake import ADVANCE, RETRY_MODEL
from sessions_app.models import Session, Turn
from sessions_app.models.session import NO_FAILURES
from sessions_app.models.work import WorkQuerySet

from .cache import SessionCache
from .run import Advance
from .session_lease import release
from .supervisor import Supervisor


class Runtimes(Service):
    """A worker's Copilot runtimes, the sessions that are loaded in them, and the advances that are under way."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.supervisor, self.cache = Supervisor(host.name), SessionCache()
        self._advancing: dict[threading.Event, Lease[Session]] = {}

    def advance(self, lease: Lease[Session], turn: Turn) -> Outcome | None:
        self._advancing[recheck := threading.Event()] = lease
        try:
            with self.cache.slot(lease.row.id) as slot:
                return Advance(lease, turn, slot, self.supervisor, self.host.stopping, recheck).run()
        finally:
            del self._advancing[recheck]
            self.cache.tidy()

    def check_running_work(self) -> None:
        """Tell each advance whose turn may be cancelled, or whose lease may be lost. So none has to poll for that."""
        if sessions := {recheck: lease.row for recheck, lease in self._advancing.copy().items()}:
            ours = Turn.objects.filter(session__in=sessions.values(), session__lease_until__isnull=False)
            wanted = set(ours.filter(state=Turn.State.RUNNING).values_list("session", "session__fence"))
            for recheck in (each for each, session in sessions.items() if (session.pk, session.fence) not in wanted):
                recheck.set()  # guard: an advance that waits hears of a cancel

    def after_sweep(self) -> None:
        self.supervisor.stop_spare()

    def close(self) -> None:
        self.supervisor.stop()


class AdvanceJob(JobType[Session]):
    """Takes a session's first open turn to its next checkpoint."""

    task, argument, lane, model, session_path = ADVANCE, "session_id", Lane.ADVANCE, Session, ""
    facts, yields_to_wake_ups = (Value(""), Value(""), F("unfit_version")), False

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        return super().rows().filter(outage_since=None)

    @classmethod
    def need(cls, agent: str, name: str = "", kind: str = "") -> Need:
        return Need(cls.task, agent)

    def perform(self, lease: Lease[Session], need: Need | None) -> None:
        """Advance on this thread, since an advance heeds the stop signal itself. It goes on if it takes a new lease."""
        fence, turns = 0, Turn.objects.filter(session=lease.row).open().select_related("session__caller")
        while fence != lease.row.fence:
            announce_change(lease.row)  # whatever made it due, such as a call's end
            if not (turn := turns.first()):
                self.host[Runtimes].cache.unload_if_unused(lease.row.id)
                return release(lease)
            fence = lease.row.fence
            if outcome := self.host[Runtimes].advance(lease, turn):
                self._finish_turn(lease, turn, self.final(lease, outcome))
        return announce_change(lease.row)

    def _finish_turn(self, lease: Lease[Session], turn: Turn, outcome: Outcome) -> None:
        """Store the outcome of an advance that reached no checkpoint. A `Fail`'s fields are for the turn."""
        with limited_transaction():
            if isinstance(outcome, Fail):
                lock_parent(lease.row)  # guard: a child's failure locks its parent first
            lease.renew()  # guard: a failure locks the session
            turn.refresh_from_db(fields=["state", "ended_at"])
            if turn.ended_at:
                outcome = Snooze(0, fields=NO_FAILURES)
            elif isinstance(outcome, Fail):
                end_turn(
                    turn, Turn.State.FAILED, error=outcome.error.message, code=outcome.error.code, **outcome.fields
                )
                outcome = Done(fields=NO_FAILURES)
            self.finish(lease, outcome)


class OutageJob(AdvanceJob):
    """Tries a provider again. However many sessions wait for one, they get only some of a worker's threads."""

    task, lane = RETRY_MODEL, Lane.OUTAGE

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        return Session.objects.in_outage()
