"""A scripted model, for demos and tests that run the real Copilot runtime with no account."""

from .script import Fail, ModelRequest, Slow, Stop, Think, Typing, call, in_order
from .server import ScriptedModel

__all__ = ["Fail", "ModelRequest", "ScriptedModel", "Slow", "Stop", "Think", "Typing", "call", "in_order"]
