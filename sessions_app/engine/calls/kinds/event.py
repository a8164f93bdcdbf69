"""A wait for a keyed event, which a handler returned as `WaitFor`. Events come through `callbacks/inbox.py`."""

from typing import Any

from sdk_bridge.copilot.events import ToolResult
from sessions_app.conf import options
from sessions_app.engine.callbacks import inbox
from sessions_app.models import Call, TerminalEvent

from .base import CallKind


class EventKind(CallKind):
    label = "Event"
    opening_words = "waits for an event"
    ok_word = "received"

    def default_seconds(self) -> float:
        return options().DEFERRED_DEADLINE_SECONDS

    def on_open(self, call: Call) -> None:
        inbox.claim_early_event(call)

    def at_deadline(self, call: Call) -> None:
        if not inbox.settle_if_owed(call):
            super().at_deadline(call)

    def result(self, call: Call) -> ToolResult:
        event = call.terminal_event
        if event.source == TerminalEvent.Source.DEADLINE:
            return ToolResult("The wait timed out: the event did not come.", ok=False)
        return ToolResult("The event has come.") if event.ok and event.output in (None, "") else super().result(call)

    def why(self, call: Call) -> str:
        return f"It waits for an event with the key “{call.key}”."

    def title(self, call: Call) -> str:
        return f"{call.name} (event)"

    def subject(self, call: Call) -> list[tuple[str, Any]]:
        return [("Key", call.key)]


kind = EventKind()
