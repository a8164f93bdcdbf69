"""Each wire builds a request's body, and reads the events of the reply. No I/O."""
