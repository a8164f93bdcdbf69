"""The `copilot` origin, and what a worker keeps for it: its runtimes, and the sessions that are loaded there."""

import threading

from sessions_app.engine.calls.origin import AdvancedOrigin, OriginWords
from sessions_app.engine.db import Lease
from sessions_app.engine.jobs import Host, JobOutcome, Service
from sessions_app.models import Session, Turn

from . import rewind
from .cache import SessionCache
from .run import Advance
from .supervisor import Supervisor


class Runtimes(Service):
    """A worker's Copilot runtimes, the sessions that are loaded in them, and the advances that are under way."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.supervisor, self.cache = Supervisor(host.name), SessionCache()
        self._advancing: dict[threading.Event, Lease[Session]] = {}

    def advance(self, lease: Lease[Session], turn: Turn) -> JobOutcome | None:
        self._advancing[recheck := threading.Event()] = lease
        try:
            with self.cache.slot(lease.row.id) as slot:
                outcome = Advance(lease, turn, slot, self.supervisor, self.host.stopping, recheck).run()
        finally:
            del self._advancing[recheck]
        self.cache.tidy()
        return outcome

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


class CopilotWords(OriginWords):
    no_prompt = "The chat\u2019s user asked for another answer."


class CopilotOrigin(AdvancedOrigin):
    name, words = "copilot", CopilotWords()
    edit_prompt, regenerate = staticmethod(rewind.edit_prompt), staticmethod(rewind.regenerate)

    def advance(self, lease: Lease[Session], turn: Turn, host: Host) -> JobOutcome | None:
        return host[Runtimes].advance(lease, turn)

    def rest(self, session: Session, host: Host) -> None:
        host[Runtimes].cache.unload_if_unused(session.id)
