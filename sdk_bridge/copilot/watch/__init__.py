"""Following the sessions that client programs run on a headless server, without ever resuming one."""
