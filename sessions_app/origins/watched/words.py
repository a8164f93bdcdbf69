"""The console's texts about watched servers and sessions."""

from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from sdk_bridge.copilot.watch.errors import Trouble
from sessions_app.engine.calls.origin import OriginWords
from sessions_app.models import Call, Session, Turn
from sessions_app.text.formatting import counted, duration, plain, since

from .models import RUNTIME_LIMIT, UNLOADED_WAIT, WatchedCall, WatchedServer

TROUBLES: dict[str, str] = {
    Trouble.DOWN: "Server is down",
    Trouble.TOKEN: "Server refuses the token",
    Trouble.PROTOCOL: "Server's protocol refused",
    Trouble.HANGS: "Server hangs",
    Trouble.GARBAGE: "Server sends garbage",
}


def abilities(server: WatchedServer) -> str:
    """Describe what Layover can do on a server, given its CLI and its `steer`."""
    reads = (
        "Reads every session."
        if server.reads_unloaded
        else "Reads a session only while its client program has it loaded."
    )
    if not server.reads_unloaded and (unread := server.sessions.filter(has_unread=True).count()):
        reads += f" Not read yet: {counted(unread, 'session')}."
    if server.runtime.negotiated_protocol == 2:
        reads += " Cannot see requests for approval."
    if not server.steer:
        return f"{reads} Changes nothing."
    answers = "Decides permissions and serves tools." if server.takes_answers else "Cannot answer a call."
    return f"{reads} Sends prompts and aborts turns. {answers}"


def why_unheard(server: WatchedServer) -> str:
    """Say when a server was last heard, and why it is not followed. Empty while a worker follows it."""
    if server.is_followed:
        return ""
    heard = f"was last heard {since(server.heard_at)} ago" if server.heard_at else "has never been heard"
    return f"The server {server.name} {heard}. {plain(server.last_error[:300]) or 'No worker follows it.'}"


class WatchedWords(OriginWords):
    def where(self, session: Session) -> str:
        return f"watched on {session.agent}, as {session.remote_id}"

    def why_turn(self, session: Session, turn: Turn) -> str:
        if unheard := why_unheard((watch := session.watch).server):
            return f"{unheard} This turn was {turn.state} then."
        if watch.failures:
            return f"Its session could not be read, and will be tried again: {watch.failure[:300]}"
        if turn.state == Turn.State.QUEUED:
            return "Its prompt has been sent to the server." if turn.started_at else "Its prompt waits to be sent."
        if watch.unloaded_at:
            left = duration(watch.unloaded_at + UNLOADED_WAIT - timezone.now())
            unloaded = f"No client has had the session loaded for {since(watch.unloaded_at)}."
            return f"{unloaded} The turn fails in {left}, unless its client program resumes it with its pending work."
        return "The server has been asked to abort this turn." if str(turn.id) in watch.aborts else ""

    def why_call(self, call: Call) -> str:
        if not call.is_open:
            return _what_became_of_answer(call, call.watched)
        if unloaded_at := call.session.watch.unloaded_at:
            return f"No client has had its session loaded for {since(unloaded_at)}, so nothing may come of it."
        return ""

    def time_left(self, call: Call) -> str:
        """Describe the runtime's own time limit on a call, if that ends before any other."""
        if not (asked_at := call.watched.asked_at):
            return ""
        is_first = not call.deadline or asked_at + RUNTIME_LIMIT <= call.deadline + timedelta(seconds=1)
        return _runtime_limit(asked_at) if is_first and not (call.wakes_at and call.wakes_at == call.deadline) else ""

    def what_is_missing(self, session: Session) -> str:
        if session.watch.has_unread:
            return (
                "A gap: more may have happened since. "
                "This CLI shows it only once the client program loads the session again."
            )
        if session.watch.presence == "gone":
            return "The server no longer has this session. Whatever followed its last event here cannot be read."
        return ""

    def facts(self, session: Session) -> list[Any]:
        watch, calls = session.watch, WatchedCall.objects.filter(call__session=session, call__handed_over_at=None)
        of_watch = watch.presence, watch.last_event_at, watch.has_unread, watch.failures, watch.aborts
        return [
            of_watch,
            watch.server.is_followed,
            list(calls.order_by("pk").values_list("mode", "decision", "sending")),
        ]


def _runtime_limit(asked_at: datetime) -> str:
    if (left := asked_at + RUNTIME_LIMIT - timezone.now()).total_seconds() <= 0:
        return f"The runtime's own limit of {duration(RUNTIME_LIMIT)} has passed."
    return f"The runtime fails it in {duration(left)}, at its own limit of {duration(RUNTIME_LIMIT)}."


def _what_became_of_answer(call: Call, watched: WatchedCall) -> str:
    """Say what became of Layover's answer to a settled call. Empty if the runtime took it, or there was none."""
    if watched.is_served and not (call.handed_over_at or watched.sending or call.terminal_event.source == "cancel"):
        is_answer = not (call.parent_id or (call.is_approval and call.terminal_event.ok))
        limit = _runtime_limit(watched.asked_at) if watched.asked_at else ""
        return f"This is stored, and waits to be sent to the server. {limit}" if is_answer else ""
    if watched.sending != WatchedCall.Sending.LOST:
        return ""
    if decision := watched.decision:
        by = f" by {decision['actor']}" if decision["actor"] else ""
        return f"The {'approval' if decision['ok'] else 'denial'}{by} came too late, and had no effect."
    return "The model did not get Layover's result: the server's request had ended by then."
