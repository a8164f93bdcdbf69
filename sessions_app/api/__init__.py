"""The HTTP routes. Each view calls one of the engine's verbs, and reports the result."""
