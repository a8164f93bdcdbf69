"""A call of a tool that a chat's front end declared. The front end runs it, and sends the result with its next run."""

from sessions_app.engine.calls.kind import CallKind, CallWords


class ClientWords(CallWords):
    waiting = "It waits for the chat's front end to run it."


class ClientKind(CallKind):
    name, words = "client", ClientWords()
    starts_at_once = True
    deadline_setting = "APPROVAL_DEADLINE_SECONDS"  # such a tool often asks its user
