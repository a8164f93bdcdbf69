"""Telling advances that wait for a model when their turn may be cancelled, or their lease lost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sessions_app.models import Session, Turn


class RunningAdvances:
    """One query looks for all of them, so that none has to ask the database while it waits."""

    def __init__(self) -> None:
        self._sessions: dict[threading.Event, Session] = {}

    @contextmanager
    def tracking(self, leased: Session) -> Iterator[threading.Event]:
        """The event is only a hint. The advance finds out for itself, under the session's lock."""
        self._sessions[recheck := threading.Event()] = leased
        try:
            yield recheck
        finally:
            del self._sessions[recheck]

    def look_for_unwanted(self) -> None:
        if sessions := self._sessions.copy():
            ours = Turn.objects.filter(session__in=sessions.values(), session__lease_until__isnull=False)
            wanted = set(ours.filter(state=Turn.State.RUNNING).values_list("session", "session__fence"))
            for recheck, session in sessions.items():
                if (session.pk, session.fence) not in wanted:
                    recheck.set()  # guard: an advance that waits hears of a cancel
