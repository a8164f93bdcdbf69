"""Demo agents on a scripted model, and a story that they act out on the real runtime."""
