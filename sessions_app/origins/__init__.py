"""Who runs a session. Each package has one `Origin`, and all that only it needs."""
