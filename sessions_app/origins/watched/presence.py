"""Ending turns, failing prompts and announcing approvals once a watched session has no new events.

The caller holds the session's lock.
"""

from datetime import timedelta

from django.utils import timezone

from sdk_bridge.copilot.watch.server import Presence
from sessions_app.engine.jobs import send_on_commit
from sessions_app.engine.turns import end_turn
from sessions_app.models import Call, Turn, database_now
from sessions_app.signals import approval_requested

from .models import UNLOADED_WAIT, WatchedCall
from .writer import SessionWriter

QUIET_SECONDS = 5.0  # a runtime is idle for a moment after it has taken a prompt, or loaded a session
LEFT_OPEN_AFTER = timedelta(seconds=1)
PROMPT_WAIT = timedelta(minutes=1)
UNLOADED = "The session was unloaded before this turn had ended: its client program left, or its server restarted."
NOT_LOADED = "The prompt was not sent. No client has this session loaded, and Layover never loads one."
NOT_STEERED = "The prompt was not sent, since this server is no longer declared with steer=True."
NOT_SEEN = "The prompt never showed in the session, so it probably did not arrive. Layover sends a prompt only once."


def note_presence(writer: SessionWriter, presence: Presence) -> None:
    """Record whether the server has the session loaded and, if not, since when."""
    watch = writer.watch
    if presence.is_loaded:
        watch.unloaded_at = None
    elif watch.is_loaded:
        watch.unloaded_at = database_now()
    else:  # it was already unloaded when first seen, perhaps for years
        watch.unloaded_at = max(filter(None, [watch.unloaded_at, watch.last_event_at]), default=None)
    watch.presence = presence


def come_to_rest(writer: SessionWriter, presence: Presence, quiet_seconds: float) -> None:
    """End the turn if it is over, announce open approvals, and fail the prompts that cannot be delivered.

    Call this once every event has been read, the last one `quiet_seconds` ago.
    """
    note_presence(writer, presence)
    if writer.turn:
        _end_if_over(writer, presence, is_quiet=quiet_seconds >= QUIET_SECONDS)
    announce_approvals(writer, quiet_seconds)
    while not writer.turn and (turn := writer.next_prompt()) and (cause := _why_unsent(writer, turn)):
        fail_prompt(turn, cause)


def announce_approvals(writer: SessionWriter, quiet_seconds: float) -> None:
    """Send `approval_requested` for each permission that has been open for `LEFT_OPEN_AFTER`.

    Most client programs answer sooner. A served tool's own approvals are not announced here.
    """
    watch = writer.watch
    if not (writer.turn and watch.is_loaded and watch.last_event_at):
        return
    asked_before = watch.last_event_at + timedelta(seconds=quiet_seconds) - LEFT_OPEN_AFTER  # on the server's clock
    waiting = (
        writer.calls.unfinished().awaiting_approval().filter(watched__announced_at=None, created_at__lte=asked_before)
    )
    for call in waiting.exclude(watched__mode=WatchedCall.Mode.SERVED):
        call.watched.write(announced_at=timezone.now())
        if not call.watched.decision:
            send_on_commit(approval_requested, Call, call=call)


def fail_prompt(turn: Turn, cause: str) -> None:
    Turn.objects.filter(pk=turn.pk).update(started_at=None)
    end_turn(turn, Turn.State.FAILED, error=cause)


def _end_if_over(writer: SessionWriter, presence: Presence, *, is_quiet: bool) -> None:
    is_final, unloaded_at = writer.ending.is_final, writer.watch.unloaded_at
    match presence:
        case Presence.IDLE | Presence.LOADED if writer.ending.sub_agents:
            pass
        case Presence.IDLE if is_final or is_quiet:
            writer.end("The runtime stopped before this turn had ended.", timezone.now())
        case Presence.LOADED if is_final and is_quiet:
            writer.end()
        case Presence.GONE:
            writer.end("Its client program deleted the session.", unloaded_at, Turn.State.CANCELLED)
        case Presence.UNLOADED:
            # A client program that comes back can resume open requests, and then needs a served tool's result.
            can_go_on = writer.watch.server.reads_unloaded and writer.calls.holds_up_turn()
            if is_final or not can_go_on or not unloaded_at or database_now() - unloaded_at >= UNLOADED_WAIT:
                writer.end(UNLOADED, unloaded_at)


def _why_unsent(writer: SessionWriter, turn: Turn) -> str:
    watch = writer.watch
    if not turn.started_at:
        return NOT_STEERED if not watch.server.steer else "" if watch.is_loaded else NOT_LOADED
    has_waited = watch.presence != Presence.BUSY and database_now() - turn.started_at >= PROMPT_WAIT
    return NOT_SEEN if has_waited or not watch.is_loaded else ""
