"""Taking a session from its last checkpoint to the next. The only code that talks to a runtime about one."""
