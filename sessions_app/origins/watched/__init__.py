"""Following a Copilot server, whose sessions other programs own."""
