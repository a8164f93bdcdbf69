"""Asking a model's provider for the next reply, on any of three wires. Nothing here knows the Copilot runtime."""
