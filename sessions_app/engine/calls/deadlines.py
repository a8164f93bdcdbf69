"""A call's deadline: setting it, extending it, and timing the call out when it passes."""

from datetime import timedelta

from django.db.models.expressions import Combinable
from django.db.models.functions import Greatest, Now

from sessions_app.engine.db import Id, fetch, limited_transaction
from sessions_app.engine.errors import Conflict, InvalidInput
from sessions_app.models import Call, TerminalEvent

from .kind import KINDS
from .origin import kind_of, origin_of
from .settle import settle

LONGEST_EXTENSION = timedelta(days=365)


def deadline_from_now(call: Call, time_limit: timedelta | None) -> Combinable:
    return Now() + (time_limit or timedelta(seconds=KINDS[call.kind].default_seconds()))


def is_extendable(call: Call) -> bool:
    return kind_of(call).times_out and origin_of(call).can_extend(call)


def extend(call: Call | Id, by: timedelta) -> None:
    """Move an open call's deadline further off."""
    if not (isinstance(by, timedelta) and timedelta(0) < by <= LONGEST_EXTENSION):
        raise InvalidInput(f"A deadline can be extended by a timedelta of up to {LONGEST_EXTENSION.days} days.")
    call = fetch(Call, call)
    if not kind_of(call).times_out:
        raise Conflict(f"This {call.kind} call of {call.name} ends at its own time. Resolve it to end it sooner.")
    if not origin_of(call).can_extend(call):
        raise Conflict(f"Another program sets the time limit of this call of {call.name}, so Layover cannot move it.")
    with limited_transaction():
        # guard: only an open call is extended
        if not Call.objects.filter(pk=call.pk).open().update(deadline=Greatest("deadline", Now()) + by):
            raise Conflict(f"Nothing was changed: this call of {call.name} has already ended.")


def time_out(call: Call) -> None:
    """End a call that the sweeper has found past its deadline."""
    if not kind_of(call).at_deadline(call):
        settle(call, TerminalEvent.Source.DEADLINE, ok=False)
