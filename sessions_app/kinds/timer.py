"""A sleep that a handler returned as `Sleep`. Its moment is its deadline, so the sweeper ends it."""

from datetime import datetime

from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge import jsontext
from sdk_bridge.copilot.events import ToolResult
from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.engine.calls.settle import settle
from sessions_app.models import Call, TerminalEvent, database_now


class TimerWords(CallWords):
    label, output_label, opening, suffix = "Timer", "Note", "sleeps", " (timer)"
    outcomes = "woke", "failed"

    def why(self, call: Call) -> str:
        return f"It sleeps until {timezone.localtime(call.wakes_at):%a %d %b %Y, %H:%M:%S %Z}."


class TimerKind(CallKind):
    name, words = "timer", TimerWords()
    times_out = False

    def default_seconds(self) -> float:
        return 0  # every sleep has a length or a moment

    def prepare(self, call: Call) -> None:
        call.wakes_at = call.deadline = datetime.fromisoformat(str(call.wakes_at)) if call.wakes_at else call.deadline

    def on_open(self, call: Call) -> None:
        self.at_deadline(call)

    def at_deadline(self, call: Call) -> bool:
        """End the sleep, unless its origin has set a deadline before the time when it wakes."""
        is_due = Call.objects.filter(pk=call.pk, wakes_at__lte=Now()).exists()
        return is_due and settle(call, TerminalEvent.Source.TIMER, ok=True)

    def result(self, call: Call) -> ToolResult:
        """Tell the model that the sleep is over, and what time it is.

        That is the time of reading, which another call of its step may have delayed.
        """
        if not (event := call.terminal_event).ok:
            return super().result(call)
        now = timezone.localtime(database_now(), timezone.get_default_timezone())
        how = (
            "The sleep is over." if event.source == TerminalEvent.Source.TIMER else "An operator ended the sleep early."
        )
        note = f" Their note: {jsontext.as_text(event.output)}" if event.output not in (None, "") else ""
        return ToolResult(f"{how} It is now {now:%A}, {now.isoformat(timespec='seconds')}.{note}")
