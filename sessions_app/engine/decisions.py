"""What a person can decide about a call. `actor` names that person in the record."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Greatest, Now

from sessions_app import registry
from sessions_app.models import Call, TerminalEvent

from . import inputs
from .calls import allowance, open_tool_call
from .errors import Conflict, InvalidInput
from .rows import Id, fetch, locked
from .settle import settle
from .wake import RUN_TOOL, wake
from .wanted import Wanted

LONGEST_EXTENSION = timedelta(days=365)


def approve(call: Call | Id, *, actor: str = "") -> None:
    call = _permission(call)
    tool = registry.find_tool(call.session.agent, call.name)
    with transaction.atomic():
        _decide(call, actor, ok=True)
        if not (call.builtin or call.parent_id):
            open_tool_call(call.turn, Wanted(call.request_id, call.tool_call_id, call.name, call.arguments, tool))


def deny(call: Call | Id, reason: str = "", *, actor: str = "") -> None:
    """The model reads the reason, and goes on."""
    inputs.check_length("reason", reason, inputs.MAX_REASON_CHARACTERS)
    _decide(_permission(call), actor, ok=False, output=reason)


def resolve(call: Call | Id, output: Any = None, *, failed: bool = False, actor: str = "") -> None:
    """Settle a call by hand with any JSON value: its result or, if `failed`, its error."""
    call = fetch(Call, call)
    if call.kind == Call.Kind.PERMISSION:
        raise Conflict(f"{call.name} waits for an approval. Approve or deny it.")
    _decide(call, actor, ok=not failed, output=inputs.json_value("output", output))


def retry_call(call: Call | Id) -> None:
    """Run the handler again, although its last run may have taken effect."""
    call = fetch(Call, call)
    with transaction.atomic():
        call = locked(call)
        if call.state != Call.State.UNKNOWN:
            raise Conflict(f"Only a call whose outcome is unknown can be retried, and this one is {call.state}.")
        tool = registry.find_tool(call.session.agent, call.name)
        deadline = Greatest("deadline", Now() + allowance(call.kind, tool.deadline if tool else None))
        call.move(Call.State.PENDING, due_at=Now(), woken_at=None, deadline=deadline)
        wake(RUN_TOOL, call.id)


def extend(call: Call | Id, by: timedelta) -> None:
    """Move an open call's deadline further off."""
    if not (isinstance(by, timedelta) and timedelta(0) < by <= LONGEST_EXTENSION):
        raise InvalidInput(f"A deadline can be extended by a timedelta of up to {LONGEST_EXTENSION.days} days.")
    call = fetch(Call, call)
    if not Call.objects.filter(pk=call.pk).open().update(deadline=Greatest("deadline", Now()) + by):
        raise Conflict(f"Nothing was changed: this call of {call.name} has already ended.")


def _permission(call: Call | Id) -> Call:
    call = fetch(Call, call)
    if call.kind != Call.Kind.PERMISSION:
        raise Conflict(f"This {call.kind} call of {call.name} does not wait for an approval.")
    return call


def _decide(call: Call, actor: str, *, ok: bool, output: Any = None) -> None:
    if not settle(call, TerminalEvent.Source.OPERATOR, ok=ok, output=output, actor=actor):
        event = TerminalEvent.objects.get(call=call)
        by = f" by {event.actor}" if event.actor else ""
        raise Conflict(f"Nothing was changed: this call of {call.name} has already ended ({event.outcome}{by}).")
