"""Layover's protocol code: the Copilot runtime, model providers, MCP and remote agents.

Nothing here imports Django or Celery.
"""
