"""The console, inside Django's own admin."""

from . import calls, deliveries, hooks, outbound, runtimes, sessions, turns
from .admin_site import register

__all__ = ["calls", "deliveries", "hooks", "outbound", "register", "runtimes", "sessions", "turns"]
