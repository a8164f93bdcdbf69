"""The declarations that users write, such as agents, tools and waits, with their registry and system checks."""
