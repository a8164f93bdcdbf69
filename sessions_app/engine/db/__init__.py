"""Locks, leases, and the few statements outside the ORM."""
