"""Code that the console and the REST API share: scopes, streams, downloads, counts and retries after a lock."""
