"""The transaction in which a watcher changes one session's rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import F
from django.db.models.functions import Now

from sessions_app.engine.db import SHORT_LOCK_SECONDS, Lease, limited_transaction, update_unlocked
from sessions_app.models import Session

from .models import WatchedServer, WatchedSession
from .writer import SessionWriter


class SessionLocked(Exception):
    """Another transaction holds the session. The watcher goes on with the others."""


@contextmanager
def open_writer(lease: Lease[WatchedServer], remote_id: str) -> Iterator[SessionWriter]:
    """Yield a session's writer, in a transaction under the server's fence and the session's lock.

    The read position is committed together with the events that were read.
    """
    with limited_transaction(SHORT_LOCK_SECONDS):
        lease.renew(heard_at=Now())  # guard: a watcher writes under its fence
        watch, session = _locked_rows(server := lease.row, remote_id)
        watch.server = server
        yield (writer := SessionWriter(watch, session))
        writer.save()


def _locked_rows(server: WatchedServer, remote_id: str) -> tuple[WatchedSession, Session | None]:
    session = Session.objects.with_remote_id(remote_id).filter(agent=server.name)
    if update_unlocked(session, fence=F("fence")):  # guard: a watcher locks the session
        watch = WatchedSession.objects.select_related("session").get(server=server, remote_id=remote_id)
        return watch, watch.session
    watch, _ = WatchedSession.objects.get_or_create(server=server, remote_id=remote_id)
    if watch.session_id:
        if session.exists():
            raise SessionLocked
        watch.session, watch.pruned_until = None, watch.last_event_at
    return watch, None
