"""Keeping built-in tools inside a session's folder: commands by the runtime's sandbox, file tools by a check."""
