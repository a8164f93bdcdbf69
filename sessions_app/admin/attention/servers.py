"""Concerns about watched servers: lost connections, unreadable sessions and undelivered results."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from sessions_app.declarations import registry
from sessions_app.models import Call, Turn
from sessions_app.origins.watched.models import WatchedCall, WatchedServer, WatchedSession
from sessions_app.origins.watched.words import TROUBLES, why_unheard
from sessions_app.text.formatting import counted, since
from sessions_app.web.scope import Scope

from .concern import ROWS_SHOWN, Concern

HANDOVER = timedelta(seconds=10)  # from one worker to the next
FAILURES_IN_A_ROW = 3


def concerns(scope: Scope) -> Iterator[Concern]:
    """Yield the concerns about watched servers.

    A server that is no longer declared matters only for as long as it has open turns.
    """
    declared = {server.name for server in registry.servers()}
    servers = list(WatchedServer.objects.select_related("runtime").order_by("name"))
    yield from _undelivered_results(scope) if servers else ()
    for server in () if scope.is_narrowed else servers:
        if server.is_followed:
            yield from _unreadable(server)
        elif _has_watcher(server):
            if server.last_error_code:
                tried = since(server.failing_since or server.created_at)
                text = f"{why_unheard(server)} Layover keeps trying {server.address}, and has done so for {tried}."
                yield Concern(TROUBLES.get(server.last_error_code, "Watching fails"), text, server.runtime)
        elif (
            server.name in declared
            or Turn.objects.filter(state__in=Turn.OPEN_STATES, session__agent=server.name).exists()
        ):
            remedy = (
                "Start a worker that declares it." if server.name in declared else "Declare it, or cancel its turns."
            )
            yield Concern("Server is not watched", f"{why_unheard(server)} {remedy}", server.runtime)


def _undelivered_results(scope: Scope) -> Iterator[Concern]:
    lost = Call.objects.filter(
        watched__sending=WatchedCall.Sending.LOST, started_at__gt=timezone.now() - timedelta(days=1)
    )
    for call in (
        scope.narrow(lost)
        .filter(watched__mode=WatchedCall.Mode.SERVED)
        .select_related("session")
        .order_by("-started_at")[:ROWS_SHOWN]
    ):
        ago = since(call.started_at or call.created_at)
        text = f"{call.name} in {call.session} ran {ago} ago, and the model did not get its result."
        yield Concern("Result not delivered", text, call)


def _has_watcher(server: WatchedServer) -> bool:
    """Whether some worker is trying to watch the server, even if this process does not declare it."""
    return timezone.now() - (server.lease_until or server.due_at or server.created_at) < HANDOVER


def _unreadable(server: WatchedServer) -> Iterator[Concern]:
    failing = WatchedSession.objects.filter(server=server, failures__gt=0).filter(failures__gte=FAILURES_IN_A_ROW)
    if first := failing.first():
        count = counted(failing.count(), "session")
        text = f"{count} of {server.name} cannot be read, such as {first.remote_id}: {first.failure[:300]}"
        yield Concern("Session cannot be read", text, server.runtime)
