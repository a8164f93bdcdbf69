"""Layover beside its peers, on real PostgreSQL, Redis and Copilot runtimes. Run it with `make bench`."""
