"""Layover: GitHub Copilot agents that can wait, as a Django app."""
