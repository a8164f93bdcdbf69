"""Creating a call from its plan. The caller holds the session's lock."""

from datetime import timedelta
from typing import Any

from django.db.models import Value
from django.db.models.functions import Greatest, Least

from sessions_app.engine import hooks, log
from sessions_app.models import Call, Entry, Turn
from sessions_app.models.fields import printable
from sessions_app.models.watch import RUNTIME_LIMIT
from sessions_app.models.work import in_seconds

from .deadlines import deadline_from_now
from .plan import CallPlan
from .policy import Policy
from .settle import settle


def create_call(turn: Turn, plan: CallPlan, **fields: Any) -> Call:
    """With an `id` among `fields`, it takes that call's place."""
    call = Call(
        session_id=turn.session_id,
        turn=turn,
        parent=plan.parent,
        kind=plan.kind,
        state=plan.state,
        variant=plan.variant,
        approver=plan.approver,
        name=printable(plan.name),
        arguments=plan.arguments,
        arguments_changed=plan.arguments_changed,
        builtin=plan.builtin,
        request_id=plan.request_id,
        tool_call_id=plan.tool_call_id,
        **vars(plan.policy),
        **fields,
    )
    call.number = call.number or turn.calls.count() + 1
    call.deadline = deadline_from_now(call, plan.time_limit)
    call.behaviour.prepare(call)
    if call.asked_at:  # a watched runtime waits no longer. Its clock may be off, so a little time is always left.
        call.deadline = Least(call.deadline, Greatest(Value(call.asked_at + RUNTIME_LIMIT), in_seconds(60)))
    is_new = "id" not in fields
    call.save(force_insert=is_new, force_update=not is_new)
    if is_new:
        entry = Entry.of_call(call, Entry.Kind.CALL_OPENED, created_at=call.created_at)
        log.append(entry, words=[call.name, call.arguments, call.question, call.key])
    if known := plan.outcome:
        settle(call, known.source, ok=known.ok, output=known.output)
    else:
        call.behaviour.on_open(call)
        if call.behaviour.is_wait:
            hooks.add_on_waiting(call)
    return call


def create_next_call(before: Call, kind: str, time_limit: timedelta | None, changed: Any = None, **fields: Any) -> Call:
    """For the same request, once its call has ended in a way that leads on. `changed` are an approver's arguments."""
    if before.variant:  # in a watched session, it may have moved to the next turn since it was read
        before.refresh_from_db(fields=["turn"])
    request = before.request_id, before.tool_call_id, before.name, before.arguments if changed is None else changed
    is_changed = before.arguments_changed or changed is not None
    policy = Policy.of_call(before)
    plan = CallPlan(kind, *request, policy, time_limit, arguments_changed=is_changed, variant=before.variant)
    return create_call(before.turn, plan, asked_at=before.asked_at, **fields)
