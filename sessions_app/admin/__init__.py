"""The console, inside Django's own admin."""

from sessions_app import installed  # noqa: F401 (Django's admin may be ready before this app is)

from . import calls, deliveries, hooks, outbound, runtimes, sessions, turns
from .admin_site import register

__all__ = ["calls", "deliveries", "hooks", "outbound", "register", "runtimes", "sessions", "turns"]
