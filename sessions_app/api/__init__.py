"""The HTTP doors onto the engine."""
