"""The chaos run: real servers and workers under faults, judged from outside. Start it with `make chaos`."""
