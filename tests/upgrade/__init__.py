"""A database that release 1 wrote, and the test that it still opens. `make release-database` writes it afresh."""
