"""Layover as the caller of remote agents, and as their callee. Nothing here knows a remote protocol by name."""
