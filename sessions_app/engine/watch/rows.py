"""The transaction in which a follower changes one session's rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import F
from django.db.models.functions import Now

from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.locks import update_unlocked
from sessions_app.engine.db.transactions import SHORT_LOCK_SECONDS, limited_transaction
from sessions_app.models import Session, WatchedServer, WatchedSession

from .transcript import Transcript


class SessionLocked(Exception):
    """Another transaction holds the session. The follower goes on with the others."""


@contextmanager
def open_transcript(lease: Lease[WatchedServer], remote_id: str) -> Iterator[Transcript]:
    """Under the server's fence and the session's lock. How far the session is read is stored with what was read."""
    with limited_transaction(SHORT_LOCK_SECONDS):
        server = lease.renew(heard_at=Now())
        watch, _ = WatchedSession.objects.get_or_create(server=server, remote_id=remote_id)
        session = _locked_session(watch)
        watch.server = server
        yield (transcript := Transcript(watch, session))
        transcript.save()


def _locked_session(watch: WatchedSession) -> Session | None:
    if not watch.session_id:
        return None
    session = Session.objects.filter(pk=watch.session_id)
    if update_unlocked(session, fence=F("fence")):
        watch.refresh_from_db()  # verbs write it under this lock
        return session.get()
    if session.exists():
        raise SessionLocked
    watch.session, watch.pruned_until = None, watch.last_event_at
    return None
