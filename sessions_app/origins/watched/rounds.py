"""Scheduling the watcher's time among a server's sessions. Each round does all live work, then a little history."""

import time
from datetime import datetime

from django.db import InterfaceError, OperationalError
from django.db.models import F
from django.db.models.functions import Now

from sdk_bridge.copilot.errors import BridgeError
from sdk_bridge.copilot.watch.server import MOST_JOURNAL_READS, Presence
from sessions_app.conf import options
from sessions_app.engine.db import (
    LeaseLost,
    back_off,
    is_lock_timeout,
    limited_transaction,
    skipping_locked,
    update_unlocked,
)
from sessions_app.engine.errors import error_text
from sessions_app.logs import logger
from sessions_app.models import Turn
from sessions_app.redaction import safe_traceback

from .followed import FollowedSession, Watching
from .models import WatchedSession
from .transaction import SessionLocked

ROUND_SECONDS = 0.25  # the longest time before a stop, or something to send, is noticed
PINGS_PER_LEASE = 4
LIST_AGAIN_SECONDS = 1.0  # a journal is written a moment after its event, so the first list may lack a change
LONGEST_BACK_OFF_SECONDS = 300
BATCH = 500


class Rounds:
    """The scheduler of one connection's sessions. An idle one costs nothing, since the server reports changes."""

    def __init__(self, watching: Watching) -> None:
        self._watching, self._server = watching, watching.server
        self._rows = WatchedSession.objects.filter(server=watching.lease.row)
        self._followed: dict[str, FollowedSession] = {}  # the one whose last step is longest ago comes first
        self._history: dict[str, datetime] = {}  # those that changed while nobody watched, newest first
        self._ping_at = time.monotonic() + options().LEASE_SECONDS / PINGS_PER_LEASE
        self._list_again_at: float | None = time.monotonic() + LIST_AGAIN_SECONDS
        self._look_at_rows_at = 0.0
        self._begin()

    def run_one(self) -> None:
        for remote_id in self._server.take_changed(self._seconds_to_wait()):
            self._follow(remote_id).note_change()
        now = time.monotonic()
        self._follow_marked_sessions(now)
        if self._list_again_at and now >= self._list_again_at:
            self._list_again_at = None
            self._list()
        due = [each for each in self._followed.values() if each.due_at <= now]
        long_reads = [each for each in due if each.has_more]
        for session in [*(each for each in due if not each.has_more), *long_reads[:1]]:
            self._step(session)
        if self._history and len(long_reads) < MOST_JOURNAL_READS:
            self._step(self._follow(next(iter(self._history))))
        self._ping_if_due()

    def _begin(self) -> None:
        listed = self._list()
        open_turns = Turn.objects.filter(state__in=Turn.OPEN_STATES).values("session")
        for remote_id in self._rows.filter(session__in=open_turns).values_list("remote_id", flat=True):
            self._follow(remote_id)
        for remote_id, failures in self._rows.filter(failures__gt=0).values_list("remote_id", "failures"):
            self._follow(remote_id).retry_at = time.monotonic() + back_off(failures, LONGEST_BACK_OFF_SECONDS)
        known = self._rows.exclude(presence=Presence.GONE).values_list("remote_id", "pk")
        gone = [key for remote_id, key in known if remote_id not in listed and remote_id not in self._followed]
        for start in range(0, len(gone), BATCH):
            with limited_transaction():
                # guard: deleted sessions are marked without waiting
                update_unlocked(self._rows.filter(pk__in=gone[start : start + BATCH]), presence=Presence.GONE)

    def _list(self) -> dict[str, datetime]:
        listed = self._server.sessions()
        read = dict(self._rows.exclude(presence=Presence.GONE).values_list("remote_id", "listed_at"))
        changed = {remote_id: at for remote_id, at in listed.items() if read.get(remote_id) != at}
        self._history = {remote_id: at for remote_id, at in changed.items() if remote_id not in self._followed}
        return listed

    def _follow(self, remote_id: str) -> FollowedSession:
        if remote_id not in self._followed:
            self._followed[remote_id] = FollowedSession(self._watching, remote_id, self._history.pop(remote_id, None))
        return self._followed[remote_id]

    def _seconds_to_wait(self) -> float:
        now = time.monotonic()
        soonest = min((each.due_at for each in self._followed.values()), default=now + ROUND_SECONDS)
        return 0 if self._history else max(min(soonest - now, ROUND_SECONDS), 0)

    def _follow_marked_sessions(self, now: float) -> None:
        """Follow the sessions that are marked as having something to send, and clear their marks.

        Nothing is lost if the watcher then dies, since the next one looks at every open turn.
        """
        due = self._rows.exclude(due_at=None)
        if not self._watching.controls or now < self._look_at_rows_at:
            return
        self._look_at_rows_at = now + ROUND_SECONDS / 2
        if not due.exists():
            return
        with limited_transaction():
            # guard: what is to send is taken without waiting
            remote_ids = list(skipping_locked(due).values_list("remote_id", flat=True)[:BATCH])
            due.filter(remote_id__in=remote_ids).update(due_at=None)
        for remote_id in remote_ids:
            self._follow(remote_id).note_change(in_rows=True)

    def _step(self, session: FollowedSession) -> None:
        self._ping_if_due()
        try:
            session.step()
        except LeaseLost:
            raise
        except (SessionLocked, OperationalError, InterfaceError) as error:
            if not (isinstance(error, SessionLocked) or is_lock_timeout(error)):
                raise
            session.note_change(in_rows=True)
            session.retry_at = time.monotonic() + ROUND_SECONDS
        except Exception as error:
            self._retry_later(session, error)
        del self._followed[session.remote_id]
        if session.is_done:
            session.close()
        else:
            self._followed[session.remote_id] = session

    def _retry_later(self, session: FollowedSession, error: Exception) -> None:
        """Record that a session could not be read, and retry it with back-off.

        The count of failures is stored, since reading this session may be what breaks the connection.
        """
        server = self._watching.lease.row
        cause = error_text(error) if isinstance(error, BridgeError) else safe_traceback(error)
        logger.warning("server=%s The session %r could not be read: %s", server.name, session.remote_id, cause)
        row, _ = self._rows.get_or_create(server=server, remote_id=session.remote_id)
        with limited_transaction():
            # guard: a session's failure is counted without waiting
            update_unlocked(self._rows.filter(pk=row.pk), failures=F("failures") + 1, failure=error_text(error))
        session.start_afresh()
        session.retry_at = time.monotonic() + back_off(row.failures + 1, LONGEST_BACK_OFF_SECONDS)
        self._ping_at = 0  # ping at once, since the fault may be the server's

    def _ping_if_due(self) -> None:
        if time.monotonic() >= self._ping_at:
            self._server.ping()
            self._watching.lease.renew(heard_at=Now(), attempts=0)
            self._ping_at = time.monotonic() + options().LEASE_SECONDS / PINGS_PER_LEASE
