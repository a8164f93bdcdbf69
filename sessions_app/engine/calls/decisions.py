"""What a person can decide about a call: approve, deny, resolve or run again. `actor` names them in the record."""

from typing import Any

from sessions_app.engine import limits
from sessions_app.engine.db.fetch import Id, fetch
from sessions_app.engine.db.locks import locked
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import Conflict
from sessions_app.models import Call, TerminalEvent

from .settle import settle


def approve(call: Call | Id, *, actor: str = "") -> None:
    _decide(_open_to("approve", call), actor, ok=True)


def deny(call: Call | Id, reason: str = "", *, actor: str = "") -> None:
    """The model reads the reason, and goes on."""
    limits.check_length("reason", reason, limits.MAX_REASON_CHARACTERS)
    _decide(_open_to("deny", call), actor, ok=False, output=reason)


def resolve(call: Call | Id, output: Any = None, *, failed: bool = False, actor: str = "") -> None:
    """Settle a call by hand with any JSON value: its result or, if `failed`, its error."""
    _decide(_open_to("resolve", call), actor, ok=not failed, output=limits.json_value("output", output))


def retry_call(call: Call | Id) -> None:
    """Run the handler or the command again, although its last run may have taken effect."""
    call = fetch(Call, call)
    with limited_transaction():
        call = locked(call)
        if call.state != Call.State.UNKNOWN:
            raise Conflict(f"Only a call whose outcome is unknown can be retried, and this one is {call.state}.")
        call.behaviour.run_again(call)


def _open_to(decision: str, call: Call | Id) -> Call:
    call = fetch(Call, call)
    if decision not in call.behaviour.decisions:
        raise Conflict(call.behaviour.wrong_decision(call))
    return call


def _decide(call: Call, actor: str, *, ok: bool, output: Any = None) -> None:
    if not settle(call, TerminalEvent.Source.OPERATOR, ok=ok, output=output, actor=actor):
        event = TerminalEvent.objects.get(call=call)
        by = f" by {event.actor}" if event.actor else ""
        raise Conflict(f"Nothing was changed: this call of {call.name} has already ended ({event.outcome}{by}).")
