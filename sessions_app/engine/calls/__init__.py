"""The things that a turn waits for: planning, creating, deciding and settling them."""
