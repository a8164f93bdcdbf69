"""Confining built-in tools to a session's folder: commands by the runtime's sandbox, file tools by a path check."""
