"""Connection pools, transactions, locks, leases, and the few statements outside the ORM."""
