"""Requests to model providers, in three API formats ("wires"). Nothing here knows the Copilot runtime."""
