"""Watching a Copilot server, whose sessions are run by client programs that use the official SDK."""
