"""The console, inside Django's own admin."""

from . import calls, deliveries, runtimes, sessions

__all__ = ["calls", "deliveries", "runtimes", "sessions"]
