"""How a turn ends if no more of it comes. No I/O.

The journal has no event for the end of a turn: `session.idle` is never written down. So each event only changes what
the end would be. That it is the end shows later, in an idle event, in the next prompt, or in the session's presence.
"""

from dataclasses import dataclass
from enum import StrEnum

from .events import WatchedEvent


class Stage(StrEnum):
    PROMPTED = ""
    THINKING = "thinking"
    CALLING = "calling"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Ending:
    stage: str = Stage.PROMPTED
    text: str | None = None  # the answer, or the error

    @property
    def is_final(self) -> bool:
        return self.stage in (Stage.COMPLETED, Stage.FAILED, Stage.CANCELLED)

    def after(self, event: WatchedEvent) -> "Ending":
        if event.agent_id:
            return self
        match event.type:
            case "assistant.turn_start":
                return Ending(Stage.THINKING)
            case _ if self.stage == Stage.CANCELLED:
                return self
            case "assistant.message" if event.data.get("toolRequests"):
                return Ending(Stage.CALLING)
            case "assistant.message" if self.stage != Stage.CALLING:
                return Ending(Stage.COMPLETED, event.text("content") or self.text or "")
            case "assistant.turn_end" if self.stage == Stage.CALLING:  # a denial or a tool may end the turn
                return Ending(Stage.COMPLETED)
            case "session.error":
                return Ending(Stage.FAILED, event.text("message") or "The runtime named no cause.")
            case "abort" if self.text is None:
                return Ending(Stage.CANCELLED)
        return self


def keeps_pending_work(event: WatchedEvent) -> bool | None:
    """Whether an owner that has loaded its session again goes on with what was open. None for any other event."""
    if event.type != "session.resume" or event.data.get("sessionWasActive"):
        return None
    return bool(event.data.get("continuePendingWork"))
