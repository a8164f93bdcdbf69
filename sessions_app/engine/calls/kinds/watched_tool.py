"""A tool's call in a watched session. The owner or the runtime runs it, and Layover only records it."""

from datetime import UTC, datetime

from sessions_app.models import Call

from .base import CallKind

NO_DEADLINE = datetime(9999, 1, 1, tzinfo=UTC)


class WatchedKind(CallKind):
    decisions: frozenset[str] = frozenset()
    is_wait = False

    def default_seconds(self) -> float:
        return 0  # `prepare` replaces the deadline

    def prepare(self, call: Call) -> None:
        call.deadline = NO_DEADLINE

    def why(self, call: Call) -> str:
        if call.asked_at:
            return "It waits for its session's owner to answer."
        return "Its server runs it, once any approval that it needs has been given."

    def wrong_decision(self, call: Call, verb: str) -> str:
        return f"This call of {call.name} is for its session's owner to answer. Layover only watches it."


kind = WatchedKind()
