"""Tracking how a watched turn would end if no more of its events came. No I/O.

The journal has no event for the end of a turn: `session.idle` is never written to it. So each event only changes what
the end would be. An idle event, the next prompt or the session's presence shows later that the turn has ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from sdk_bridge.error_codes import fingerprint, join_code, name_in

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
    # The ids of the running sub-agents. One in the background outlasts the answer, while the session counts as idle.
    sub_agents: Sequence[str] = ()
    error_code: str = ""

    @property
    def is_final(self) -> bool:
        return self.stage in (Stage.COMPLETED, Stage.FAILED, Stage.CANCELLED)

    @property
    def is_over(self) -> bool:
        """Whether the turn has reached a final stage, with no sub-agent still at work."""
        return self.is_final and not self.sub_agents

    def after(self, event: WatchedEvent) -> "Ending":
        if event.agent_id:
            return replace(self, sub_agents=self._sub_agents_after(event))
        match event.type:
            case "assistant.turn_start":
                return self._at(Stage.THINKING)
            case _ if self.stage == Stage.CANCELLED:
                return self
            case "assistant.message" if event.data.get("toolRequests"):
                return self._at(Stage.CALLING)
            case "assistant.message" if self.stage != Stage.CALLING:
                return self._at(Stage.COMPLETED, event.text("content") or self.text or "")
            case "assistant.turn_end" if self.stage == Stage.CALLING:  # a denial or a tool may end the turn
                return self._at(Stage.COMPLETED, self.text)
            case "session.task_complete" if self.stage == Stage.CALLING:  # autopilot answers with this event
                return self._at(Stage.CALLING, event.text("summary") or None)
            case "session.error":
                message = event.text("message") or "The runtime named no cause."
                return replace(self._at(Stage.FAILED, message), error_code=_error_code(event))
            case "abort" if self.text is None or self.sub_agents:
                return Ending(Stage.CANCELLED)
        return self

    def _at(self, stage: Stage, text: str | None = None) -> "Ending":
        return Ending(stage, text, self.sub_agents)

    def _sub_agents_after(self, event: WatchedEvent) -> Sequence[str]:
        others = [each for each in self.sub_agents if each != event.agent_id]
        if event.type in ("subagent.started", "assistant.turn_start"):
            return [*others, event.agent_id]
        has_answered = event.type == "assistant.message" and not event.data.get("toolRequests")
        return others if has_answered or event.type in ("subagent.completed", "subagent.failed") else self.sub_agents


def _error_code(event: WatchedEvent) -> str:
    """Return the error code for a `session.error` event. The runtime has few error types, so the message counts too."""
    status = name_in(str(event.data.get("statusCode") or ""))
    return join_code("watched", name_in(event.data.get("errorType")), status, fingerprint(event.text("message")))


def keeps_pending_work(event: WatchedEvent) -> bool | None:
    """Whether a client program that has reloaded its session continues the work that was pending.

    Returns None unless the event is the `session.resume` of a session that was not active.
    """
    if event.type != "session.resume" or event.data.get("sessionWasActive"):
        return None
    return bool(event.data.get("continuePendingWork"))
