"""The kinds of call that a watched session's client program or server ends. They have no deadline here."""

import time
from typing import Any

from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.engine.db import limited_transaction, locked
from sessions_app.engine.errors import Conflict
from sessions_app.kinds.permission import PermissionKind, PermissionWords
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import storable

from .models import WatchedCall, watch_of

POLL_SECONDS = 0.05


class RecordedToolWords(CallWords):
    def why(self, call: Call) -> str:
        if call.watched.asked_at:
            return "It waits for its session's client program to answer."
        return "Its server runs it, once any approval that it needs has been given."


class WatchedPermissionWords(PermissionWords):
    def why(self, call: Call) -> str:
        if not (decision := call.watched.decision):
            here = "a person here, or for " * (call.watched.mode == WatchedCall.Mode.STEERED)
            return f"It waits for {here}its session's client program{',' * bool(here)} to approve or deny it."
        by = f" by {decision['actor']}" if decision["actor"] else ""
        return f"It was {self.outcomes[not decision['ok']]}{by}. The server has yet to take that."


class RecordedTool(CallKind):
    """A tool call that the client program or the runtime runs."""

    words: CallWords = RecordedToolWords()
    decisions, is_wait = frozenset[str](), False
    wrong_decision = "This call of {name} is for its session's client program to answer. Layover only watches it."


class RecordedPermission(RecordedTool):
    """A request for approval that Layover may not or cannot answer."""

    words, needs_person = WatchedPermissionWords(), True
    wrong_decision = f"{RecordedTool.wrong_decision} To decide it here, declare its server with steer=True."


class SteeredPermission(RecordedPermission):
    """A request for approval that any client may answer. The runtime takes the first answer.

    So an operator's decision is only stored here. The watcher sends it, and the server's event settles the call.
    """

    decisions, wrong_decision = PermissionKind.decisions, PermissionKind.wrong_decision

    def decide(self, call: Call, *, ok: bool, output: Any, actor: str) -> bool:
        with limited_transaction():
            call = locked(call)  # guard: a steered permission is decided under the lock
            if not call.is_open:
                return False
            if call.watched.decision:
                raise Conflict(f"Nothing was changed: this call of {call.name} has a decision. {self.words.why(call)}")
            if refusal := (watch := watch_of(call.session_id)).server.refusal:
                raise Conflict(refusal)
            call.watched.write(decision={"ok": ok, "output": storable(output), "actor": actor})
            watch.mark_to_send()
        return True

    def confirm_decision(self, call: Call, give_up_at: float) -> None:
        while not (event := TerminalEvent.objects.filter(call=call).first()):
            if time.monotonic() >= give_up_at:
                return
            time.sleep(POLL_SECONDS)
        if event.source != TerminalEvent.Source.OPERATOR:
            by = f" by {event.decider}" if event.decider else ""
            raise Conflict(f"Nothing was changed: this call of {call.name} was {event.outcome}{by} first.")
