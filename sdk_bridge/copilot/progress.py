"""The progress of a running turn, as tracked from the session's live events. No I/O."""

import time
from dataclasses import dataclass

from sdk_bridge.error_codes import fingerprint, join_code

from .errors import TurnError
from .events import COMMENTARY, Event

PROGRESS_EVENTS = {
    "user.message",
    "assistant.turn_start",
    "assistant.message",
    "tool.execution_start",
    "tool.execution_complete",
}


@dataclass
class TurnProgress:
    steps: int = 0
    text: str = ""  # the model's latest text, finished or not
    last_progress: Event | None = None
    idle: bool = False  # a hint only: a stale `session.idle` can come at any time
    compacting: bool = False
    error: Event | None = None
    answered_at: float | None = None  # set while only commands in the background keep the session from being idle
    _message_id: object = None

    def receive(self, event: Event) -> None:
        if event.type in PROGRESS_EVENTS:
            self.last_progress, self.idle, self.error, self.answered_at = event, False, None, None
        match event.type:
            case "assistant.turn_start":
                self.steps += 1
            case "assistant.message_delta" if event.data.get("phase") != COMMENTARY:
                if event.data.get("messageId") != self._message_id:
                    self._message_id, self.text = event.data.get("messageId"), ""
                self.text += event.data.get("deltaContent") or ""
            case "assistant.message":
                self.text = event.data.get("content") or self.text
            case "session.idle":
                self.idle, self.answered_at = True, None
            case "assistant.idle":
                self.answered_at = time.monotonic()
            case "session.error":
                self.error = event
            case "session.compaction_start" | "session.compaction_complete":
                self.compacting = event.type == "session.compaction_start"

    @property
    def awaits_model(self) -> bool:
        return self.last_progress is not None and self.last_progress.type == "assistant.turn_start"

    def has_awaited_background(self, seconds: float) -> bool:
        return self.answered_at is not None and time.monotonic() - self.answered_at >= seconds

    def raise_if_failed(self) -> None:
        if not ((self.idle or self.answered_at) and self.error):
            return
        status, message = self.error.data.get("statusCode"), self.error.data.get("message")
        if not isinstance(status, int):
            raise TurnError(f"The model gave no answer: {message}", transient=self.awaits_model)
        transient = status in (408, 429) or status >= 500
        code = join_code("model", status, "outage" if transient else fingerprint(str(message)))
        raise TurnError(f"The model answered HTTP {status}: {message}", transient=transient, code=code)

    def silence(self, seconds: float, *, in_builtin: bool) -> TurnError:
        who = "model" if self.awaits_model else "built-in tool" if in_builtin else "Copilot runtime"
        message = f"The {who} was silent for the inactivity limit of {seconds:g} s."
        return TurnError(message, transient=self.awaits_model or in_builtin)
