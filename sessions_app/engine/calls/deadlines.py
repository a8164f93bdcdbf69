"""A call's deadline: setting it, extending it, and timing the call out when it passes."""

from datetime import timedelta

from django.db.models.expressions import Combinable
from django.db.models.functions import Greatest, Now

from sessions_app.engine.db.fetch import Id, fetch
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import Conflict, InvalidInput
from sessions_app.models import Call, TerminalEvent

from .settle import settle

LONGEST_EXTENSION = timedelta(days=365)


def deadline_from_now(call: Call, time_limit: timedelta | None) -> Combinable:
    return Now() + (time_limit or timedelta(seconds=call.behaviour.default_seconds()))


def extend(call: Call | Id, by: timedelta) -> None:
    """Move an open call's deadline further off."""
    if not (isinstance(by, timedelta) and timedelta(0) < by <= LONGEST_EXTENSION):
        raise InvalidInput(f"A deadline can be extended by a timedelta of up to {LONGEST_EXTENSION.days} days.")
    call = fetch(Call, call)
    if not call.behaviour.times_out:
        raise Conflict(f"This {call.kind} call of {call.name} ends at its own time. Resolve it to end it sooner.")
    if not call.is_extendable:
        raise Conflict(f"This call of {call.name} is on a watched server, whose own limits Layover cannot move.")
    with limited_transaction():
        # guard: only an open call is extended
        if not Call.objects.filter(pk=call.pk).open().update(deadline=Greatest("deadline", Now()) + by):
            raise Conflict(f"Nothing was changed: this call of {call.name} has already ended.")


def time_out(call: Call) -> None:
    """The sweeper has found the call past its deadline."""
    settle(call, TerminalEvent.Source.DEADLINE, ok=False)
