"""Following the sessions that other clients own on a headless server, without ever resuming one."""
