"""A model and a CI service that need no account."""
