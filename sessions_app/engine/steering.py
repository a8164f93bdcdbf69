"""Leaving something for a watched session's watcher to send. The caller holds the session's lock."""

from uuid import UUID

from django.db.models.functions import Now

from sessions_app.models import Turn, WatchedSession

from .errors import Conflict


def mark_to_send(session_id: UUID, **fields: object) -> None:
    WatchedSession.objects.filter(session=session_id).update(due_at=Now(), **fields)


def watch_of(session_id: UUID) -> WatchedSession:
    return WatchedSession.objects.select_related("server").get(session=session_id)


def needs_abort(turn: Turn, watch: WatchedSession) -> bool:
    """If not, the turn is at work nowhere that Layover can reach, and a cancel ends it here."""
    return bool(turn.started_at) and watch.is_loaded and not watch.server.is_lost


def check_steered(watch: WatchedSession) -> None:
    if not watch.server.steer:
        raise Conflict(
            f"Layover only watches the server {watch.server.name}. To act on it, declare it with steer=True."
        )
