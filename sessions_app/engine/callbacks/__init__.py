"""Requests that reach a callback URL."""
