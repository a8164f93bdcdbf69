"""Databases that releases wrote, and the tests that they still open. `make release-database` wrote the newest."""
