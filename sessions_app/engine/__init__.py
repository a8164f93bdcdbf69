"""The engine's verbs. State changes here and nowhere else.

Every verb that writes several rows writes the session's first. That is the one lock order.
"""

from .callbacks.inbox import deliver
from .calls.deadlines import extend
from .calls.decisions import answer, approve, deny, resolve, retry_call
from .errors import Conflict, InvalidInput, LayoverError, NotFound
from .sessions import cancel, retry_turn, send_prompt, start_session
from .streams.following import afollow, follow
from .totals import usage

__all__ = [
    "Conflict",
    "InvalidInput",
    "LayoverError",
    "NotFound",
    "afollow",
    "answer",
    "approve",
    "cancel",
    "deliver",
    "deny",
    "extend",
    "follow",
    "resolve",
    "retry_call",
    "retry_turn",
    "send_prompt",
    "start_session",
    "usage",
]
