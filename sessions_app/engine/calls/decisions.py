"""What a person can decide about a call: approve, deny, answer, resolve or run again.

`actor` names them in the record.
"""

import time
from typing import Any

from django.db import connection
from django.db.models.functions import Greatest, Now

from sdk_bridge import jsontext
from sessions_app.agents import Deny, Refuse
from sessions_app.declarations import registry
from sessions_app.declarations.arguments import InvalidArguments
from sessions_app.engine import limits
from sessions_app.engine.db import Id, fetch, limited_transaction, locked
from sessions_app.engine.errors import Conflict, InvalidInput, error_text
from sessions_app.engine.wake import RUN_TOOL, wake
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import hide_secrets_of, redaction_scope

from . import mcp_listings
from .deadlines import deadline_from_now
from .origin import kind_of, origin_of
from .plan import ruling_on, validated
from .session_agent import SetUpFailed, configured
from .settle import settle

CONFIRM_SECONDS = 3.0


def approve(call: Call | Id, *, arguments: dict[str, Any] | None = None, actor: str = "") -> None:
    """Approve a call. With `arguments`, the tool runs with those in place of the model's, and the model is told."""
    call = _open_to("approve", call)
    change = None if arguments is None else _checked_change(call, limits.json_value("arguments", arguments))
    decide_in_time(call, actor, ok=True, output=change)


def deny(call: Call | Id, reason: str = "", *, actor: str = "") -> None:
    """Deny a call. The model reads the reason, and goes on."""
    limits.check_length("reason", reason, limits.MAX_REASON_CHARACTERS)
    decide_in_time(_open_to("deny", call), actor, ok=False, output=reason)


def answer(call: Call | Id, answer: str, *, actor: str = "") -> None:
    """Answer a question. If it has choices, any other answer is refused, and it stays open."""
    limits.check_answer(answer)
    decide_in_time(_open_to("answer", call), actor, ok=True, output=answer)


def resolve(call: Call | Id, output: Any = None, *, failed: bool = False, actor: str = "") -> None:
    """Settle a call by hand with any JSON value: its result or, if `failed`, its error."""
    call = _open_to("resolve", call)
    with redaction_scope():
        hide_secrets_of(call.session)
        _decide(call, actor, ok=not failed, output=limits.json_value("output", output))


def retry_call(call: Call | Id, *, actor: str = "") -> None:
    """Run the handler or the command again, although its last run may have taken effect."""
    call = fetch(Call, call)
    with limited_transaction():
        call = locked(call)  # guard: a call's retry locks the session
        if call.state != Call.State.UNKNOWN:
            raise Conflict(f"Only a call whose outcome is unknown can be retried, and this one is {call.state}.")
        if not kind_of(call).run_again(call, actor):
            deadline = Greatest("deadline", deadline_from_now(call, call.tool_time_limit))
            call.move(
                Call.State.PENDING,
                due_at=Now(),
                deadline=deadline,
                woken_at=None,
                snoozes=0,
                last_error="",
                tool_idempotent=False,
            )
            wake(RUN_TOOL, call.id)


def _open_to(decision: str, call: Call | Id) -> Call:
    call = fetch(Call, call)
    if decision not in kind_of(call).decisions:
        awaited = "an answer" if decision == "answer" else "an approval"
        words = kind_of(call).wrong_decision or f"This {call.kind} call of {{name}} does not wait for {awaited}."
        raise Conflict(words.format(name=call.name))
    return call


def _checked_change(call: Call, arguments: Any) -> dict[str, Any] | None:
    """Validate an approver's arguments, and return the output for the approval's terminal event.

    That is None if they are unchanged. New arguments have to pass every check that the model's did.
    """
    if jsontext.dumps(arguments, sort_keys=True) == jsontext.dumps(call.arguments, sort_keys=True):
        return None
    if not call.takes_changes:
        whose = "a built-in tool, or a remote agent's" if call.deadline else "another program's"
        raise Conflict(f"The arguments of {call.name} cannot be changed: it is {whose}.")
    _check_change(call, arguments)
    return {"arguments": arguments}


@redaction_scope()
def _check_change(call: Call, arguments: Any) -> None:
    declared = registry.find_declaration(call.session.agent)
    try:
        agent = declared and mcp_listings.as_stored(configured(declared, call.session), call.session)
    except (Refuse, SetUpFailed) as error:
        raise Conflict(error_text(f"The new arguments cannot be checked. {error}")) from None
    if not (agent and (tool := agent.described_tool(call.name))):
        raise Conflict(f"The new arguments cannot be checked, since this process does not declare {call.name}.")
    try:
        parsed = validated(tool, arguments)
    except InvalidArguments as error:
        raise InvalidInput(error_text(error)) from None
    # The tool would convert `true` to 1, as it does for a model. A person is told, so that what they wrote runs.
    if problem := tool.arguments.wrong_types(arguments):
        raise InvalidInput(error_text(problem))
    ruling = ruling_on(agent, call.session, call.name, parsed)
    if ruling is False or isinstance(ruling, Deny):
        reason = ruling.reason if isinstance(ruling, Deny) else ""
        raise InvalidInput(error_text(f"The agent's approval rule denies these arguments. {reason}".strip()))


def decide_in_time(call: Call, actor: str, *, ok: bool, output: Any) -> None:
    """Settle an approval or a question with a person's decision, unless its deadline has passed.

    The deadline counts even if no sweep has timed the call out yet.
    """
    if Call.objects.filter(pk=call.pk).overdue().exists():
        raise Conflict(f"Nothing was changed: this call of {call.name} has timed out.")
    _decide(call, actor, ok=ok, output=output)


def _decide(call: Call, actor: str, *, ok: bool, output: Any = None) -> None:
    origin_of(call).check_decision(call, ok=ok)
    if (is_taken := kind_of(call).decide(call, ok=ok, output=output, actor=actor)) is None:
        is_taken = settle(call, TerminalEvent.Source.OPERATOR, ok=ok, output=output, actor=actor)
    if not is_taken:
        event = TerminalEvent.objects.get(call=call)
        by = f" by {event.decider}" if event.decider else ""
        raise Conflict(f"Nothing was changed: this call of {call.name} has already ended ({event.outcome}{by}).")
    if not connection.in_atomic_block:
        kind_of(call).confirm_decision(call, time.monotonic() + CONFIRM_SECONDS)
