"""Test your own agents on the real Copilot runtime, with a scripted model. See the `layover` pytest fixture."""

from sdk_bridge.testing import Fail, ModelRequest, ScriptedModel, Slow, Stop, Think, Typing, call, in_order

__all__ = ["Fail", "ModelRequest", "ScriptedModel", "Slow", "Stop", "Think", "Typing", "call", "in_order"]
