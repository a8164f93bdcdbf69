"""The records. The engine's verbs change them; nothing else should."""

from .call import Call, PendingCall, TerminalEvent
from .delivery import Delivery, RejectedEvent, UnknownTokenCount
from .history import Checkpoint, Event
from .runtime import Runtime
from .session import Session, Turn

__all__ = [
    "Call",
    "Checkpoint",
    "Delivery",
    "Event",
    "PendingCall",
    "RejectedEvent",
    "Runtime",
    "Session",
    "TerminalEvent",
    "Turn",
    "UnknownTokenCount",
]
