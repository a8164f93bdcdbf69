"""Shared connections, locks, leases, and the few statements outside the ORM."""
