"""Durable work: a row becomes due, a worker leases it, and its job ends in one of four outcomes."""
