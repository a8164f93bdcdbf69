"""The console, inside Django's own admin."""

from . import calls, deliveries, outbound, runtimes, sessions

__all__ = ["calls", "deliveries", "outbound", "runtimes", "sessions"]
