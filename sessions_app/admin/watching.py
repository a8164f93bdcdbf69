"""Watched servers and sessions, in words."""

from django.utils import timezone

from sdk_bridge.copilot.watch.errors import Trouble
from sessions_app.formatting import counted, duration, plain, since
from sessions_app.models import Call, Turn, WatchedServer, WatchedSession
from sessions_app.models.watch import RUNTIME_LIMIT, UNLOADED_WAIT

TROUBLES: dict[str, str] = {
    Trouble.DOWN: "Server is down",
    Trouble.TOKEN: "Server refuses the token",
    Trouble.PROTOCOL: "Server's protocol refused",
    Trouble.HANGS: "Server hangs",
    Trouble.GARBAGE: "Server sends garbage",
}


def abilities(server: WatchedServer) -> str:
    """What its CLI was found to allow."""
    reads = "Reads every session." if server.reads_unloaded else "Reads a session only while its owner has it loaded."
    if not server.reads_unloaded and (unread := server.sessions.filter(has_unread=True).count()):
        reads += f" Not read yet: {counted(unread, 'session')}."
    if server.runtime.negotiated_protocol == 2:
        reads += " Cannot see requests for approval."
    if not server.steer:
        return f"{reads} Changes nothing."
    answers = "Decides permissions and serves tools." if server.takes_answers else "Cannot answer a call."
    return f"{reads} Sends prompts and aborts turns. {answers}"


def why_unheard(server: WatchedServer) -> str:
    """Empty while a worker follows it."""
    if server.is_followed:
        return ""
    heard = f"was last heard {since(server.heard_at)} ago" if server.heard_at else "has never been heard"
    return f"The server {server.name} {heard}. {plain(server.last_error[:300]) or 'No worker follows it.'}"


def why_watched(watch: WatchedSession, turn: Turn) -> str:
    """For an open turn. Empty if its calls say all."""
    if unheard := why_unheard(watch.server):
        return f"{unheard} This turn was {turn.state} then."
    if watch.failures:
        return f"Its session could not be read, and will be tried again: {watch.failure[:300]}"
    if turn.state == Turn.State.QUEUED:
        return "Its prompt has been sent to the server." if turn.started_at else "Its prompt waits to be sent."
    if watch.unloaded_at:
        left = duration(watch.unloaded_at + UNLOADED_WAIT - timezone.now())
        unloaded = f"No client has had the session loaded for {since(watch.unloaded_at)}."
        return f"{unloaded} The turn fails in {left}, unless its owner resumes it with its pending work."
    if str(turn.id) in watch.aborts:
        return "The server has been asked to abort this turn."
    return ""


def what_is_missing(watch: WatchedSession) -> str:
    """At the end of the transcript."""
    if watch.has_unread:
        return "A gap: more may have happened since. This CLI shows it only once the owner loads the session again."
    if watch.presence == "gone":
        return "The server no longer has this session. Whatever followed its last event here cannot be read."
    return ""


def runtime_limit(call: Call) -> str:
    """For a call that a watched server waits for."""
    if not call.asked_at:
        return ""
    if (left := call.asked_at + RUNTIME_LIMIT - timezone.now()).total_seconds() <= 0:
        return f"The runtime's own limit of {duration(RUNTIME_LIMIT)} has passed."
    return f"The runtime fails it in {duration(left)}, at its own limit of {duration(RUNTIME_LIMIT)}."


def what_became_of_answer(call: Call) -> str:
    """Of a settled call. Empty if the runtime took Layover's answer, or there was none."""
    if call.variant == Call.Variant.SERVED and not (
        call.handed_over_at or call.sending or call.terminal_event.source == "cancel"
    ):
        is_answer = not (call.parent_id or (call.is_approval and call.terminal_event.ok))
        return f"This is stored, and waits to be sent to the server. {runtime_limit(call)}" if is_answer else ""
    if call.sending != Call.Sending.LOST:
        return ""
    if decision := call.decision:
        by = f" by {decision['actor']}" if decision["actor"] else ""
        return f"The {'approval' if decision['ok'] else 'denial'}{by} came too late, and had no effect."
    return "The model did not get Layover's result: the server's request had ended by then."
