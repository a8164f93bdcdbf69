"""Serving a chat front end: its threads and runs, its suggestions, and what CopilotKit needs."""
