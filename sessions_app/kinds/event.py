"""A wait for a keyed event, which a handler returned as `WaitFor`. Events come through `engine/callbacks/inbox.py`."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from sdk_bridge.copilot.events import ToolResult
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.models import Call, Delivery, TerminalEvent
from sessions_app.text.formatting import duration

JUST_BEFORE = timedelta(minutes=1)  # an event may outrun the handler that asked for it


class EventWords(CallWords):
    label, opening, suffix = "Event", "waits for an event", " (event)"
    outcomes = "received", "failed"

    def why(self, call: Call) -> str:
        return f"It waits for an event with the key “{call.key}”."

    def subject(self, call: Call) -> list[tuple[str, Any]]:
        return [("Key", call.key)]


class EventKind(CallKind):
    name, words = "event", EventWords()
    deadline_setting = "DEFERRED_DEADLINE_SECONDS"

    def on_open(self, call: Call) -> None:
        inbox.claim_early_event(call)

    def at_deadline(self, call: Call) -> bool:
        return inbox.settle_if_owed(call)

    def result(self, call: Call) -> ToolResult:
        event = call.terminal_event
        if event.source == TerminalEvent.Source.DEADLINE:
            return ToolResult("The wait timed out: the event did not come.", ok=False)
        result = ToolResult("The event has come.") if event.ok and event.output in (None, "") else super().result(call)
        return ToolResult(_note_of_age(call) + result.text, result.ok)


def _note_of_age(call: Call) -> str:
    """Say when an event came, if that was well before its wait opened. It may be about something earlier."""
    early = call.deliveries.filter(verdict=Delivery.Verdict.EARLY, received_at__lt=call.created_at - JUST_BEFORE)
    if not (came := early.values_list("received_at", flat=True).first()):
        return ""
    at, age = timezone.localtime(came, timezone.get_default_timezone()), duration(call.created_at - came)
    return f"[This event came {age} before the wait began, on {at:%A}, {at.isoformat(timespec='seconds')}.]\n\n"
