"""Creating a call from its plan. The caller holds the session's lock."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from sessions_app.engine import hooks, log
from sessions_app.engine.db import NEXT_CALL_NUMBER, first_row
from sessions_app.models import Call, Entry, Turn, printable

from .deadlines import deadline_from_now
from .kind import KINDS
from .origin import origin_of
from .plan import CallPlan
from .policy import Policy
from .settle import settle


def create_call(turn: Turn, plan: CallPlan, **fields: Any) -> Call:
    """Open one of Layover's own calls. With an `id` among `fields`, it takes that call's place."""
    call, kind = new_call(turn, plan, **fields), KINDS[plan.kind]
    call.deadline = deadline_from_now(call, plan.time_limit)
    call.started_at = timezone.now() if kind.starts_at_once else call.started_at
    kind.prepare(call)
    origin_of(call).prepare_call(call)
    if "id" in fields:
        call.save(force_update=True)
    else:
        insert_call(call)
    if known := plan.outcome:
        settle(call, known.source, ok=known.ok, output=known.output)
    else:
        kind.on_open(call)
        if kind.is_wait:
            hooks.add_on_waiting(call)
    return call


def new_call(turn: Turn, plan: CallPlan, **fields: Any) -> Call:
    """Make a call's row, without saving it."""
    planned = {name: value for name, value in vars(plan).items() if name not in ("policy", "time_limit", "outcome")}
    place = {"session_id": turn.session_id, "turn": turn, "origin": turn.session.origin}
    call = Call(**planned | {"name": printable(plan.name)}, **vars(plan.policy), **place, **fields)
    call.number = call.number or first_row(NEXT_CALL_NUMBER, turn.pk)[0]
    return call


def insert_call(call: Call) -> None:
    call.save(force_insert=True)
    entry = Entry.of_call(call, Entry.Kind.CALL_OPENED, created_at=call.created_at)
    log.append(entry, words=[call.name, call.arguments, call.question, call.key])


def create_next_call(before: Call, kind: str, time_limit: timedelta | None, changed: Any = None, **fields: Any) -> Call:
    """Open the next call for the same request, such as the one that an approval lets through.

    `changed` are an approver's arguments. The turn is read afresh, since an origin may move a call to the next one.
    """
    request = before.request_id, before.tool_call_id, before.name, before.arguments if changed is None else changed
    is_changed = before.arguments_changed or changed is not None
    plan = CallPlan(kind, *request, Policy.of_call(before), time_limit, arguments_changed=is_changed)
    return create_call(Turn.objects.select_related("session").get(calls=before.pk), plan, **fields)
