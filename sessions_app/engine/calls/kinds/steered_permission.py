"""A request for approval on a steered server. Any client may answer it, and the runtime takes the first answer.

So an operator's decision is only stored here. The watcher sends it, and the server's event settles the call.
"""

import time
from typing import Any

from sessions_app.engine import steering
from sessions_app.engine.db.locks import locked
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import Conflict
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import storable

from .permission import kind as permission
from .watched_permission import WatchedPermissionKind

LOOK_SECONDS = 0.05


class SteeredPermissionKind(WatchedPermissionKind):
    decisions = permission.decisions

    def decide(self, call: Call, *, ok: bool, output: Any, actor: str) -> bool:
        with limited_transaction():
            call = locked(call)  # guard: a steered permission is decided under the lock
            if not call.is_open:
                return False
            if call.decision:
                raise Conflict(f"Nothing was changed: this call of {call.name} has a decision. {self.why(call)}")
            steering.check_steered(steering.watch_of(call.session_id))
            Call.objects.filter(pk=call.pk).update(decision={"ok": ok, "output": storable(output), "actor": actor})
            steering.mark_to_send(call.session_id)
        return True

    def confirm_decision(self, call: Call, give_up_at: float) -> None:
        while not (event := TerminalEvent.objects.filter(call=call).first()):
            if time.monotonic() >= give_up_at:
                return
            time.sleep(LOOK_SECONDS)
        if event.source != TerminalEvent.Source.OPERATOR:
            by = f" by {event.decider}" if event.decider else ""
            raise Conflict(f"Nothing was changed: this call of {call.name} was {event.outcome}{by} first.")

    def why(self, call: Call) -> str:
        if not (decision := call.decision):
            return "It waits for a person here, or for its session's owner, to approve or deny it."
        by = f" by {decision['actor']}" if decision["actor"] else ""
        return f"It was {self.ok_word if decision['ok'] else self.not_ok_word}{by}. The server has yet to take that."

    def wrong_decision(self, call: Call, verb: str) -> str:
        return permission.wrong_decision(call, verb)


kind = SteeredPermissionKind()
