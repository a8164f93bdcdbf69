"""Creating calls. The caller holds the session's lock."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from sessions_app.agents import Deny, RemoteAgent
from sessions_app.conf import options
from sessions_app.models import Call, Delegation, TerminalEvent, Turn
from sessions_app.models.fields import printable
from sessions_app.redaction import new_token
from sessions_app.signals import approval_requested

from .settle import settle
from .wake import RUN_TOOL, TEND_REMOTE, wake
from .wanted import Wanted


def open_call(turn: Turn, wanted: Wanted) -> None:
    if wanted.problem:  # nobody is asked to approve what cannot run
        settle(_create(turn, wanted, Call.Kind.TOOL), TerminalEvent.Source.HANDLER, ok=False, output=wanted.problem)
    elif not wanted.gated:
        open_tool_call(turn, wanted)
    elif wanted.ruling is None:
        ask_a_person(turn, wanted)
    else:
        approved, reason = wanted.ruling is True, str(wanted.ruling.reason) if isinstance(wanted.ruling, Deny) else None
        settle(_create(turn, wanted, Call.Kind.PERMISSION), TerminalEvent.Source.RULE, ok=approved, output=reason)
        if approved and not wanted.builtin:
            open_tool_call(turn, wanted)


def ask_a_person(turn: Turn, wanted: Wanted, parent: Call | None = None) -> None:
    call = _create(turn, wanted, Call.Kind.PERMISSION, parent=parent)
    call.refresh_from_db(fields=["deadline"])
    transaction.on_commit(lambda: approval_requested.send_robust(Call, call=call))


def open_tool_call(turn: Turn, wanted: Wanted) -> None:
    """If the tool is no longer declared, the worker that takes the call says so."""
    if isinstance(wanted.tool, RemoteAgent):
        call = _create(turn, wanted, Call.Kind.REMOTE, token=new_token())
        Delegation.objects.create(call=call, due_at=Now())
        wake(TEND_REMOTE, call.id)
    elif wanted.tool and wanted.tool.deferred:
        wake(RUN_TOOL, _create(turn, wanted, Call.Kind.DEFERRED, token=new_token(), due_at=Now()).id)
    else:
        wake(RUN_TOOL, _create(turn, wanted, Call.Kind.TOOL, due_at=Now()).id)


def allowance(kind: str, declared: timedelta | None) -> timedelta:
    defaults: dict[str, float] = {
        Call.Kind.TOOL: options().TOOL_DEADLINE_SECONDS,
        Call.Kind.PERMISSION: options().APPROVAL_DEADLINE_SECONDS,
        Call.Kind.DEFERRED: options().DEFERRED_DEADLINE_SECONDS,
        Call.Kind.REMOTE: options().REMOTE_DEADLINE_SECONDS,
    }
    return declared or timedelta(seconds=defaults[kind])


def _create(turn: Turn, wanted: Wanted, kind: Call.Kind, **fields: Any) -> Call:
    deadline = wanted.tool.deadline if wanted.tool else None
    if wanted.tool and kind == Call.Kind.PERMISSION:
        deadline = wanted.tool.approval_deadline or deadline
    return Call.objects.create(
        session_id=turn.session_id,
        turn=turn,
        number=turn.calls.count() + 1,
        kind=kind,
        name=printable(wanted.name),
        arguments=wanted.arguments,
        builtin=wanted.builtin,
        request_id=wanted.request_id,
        tool_call_id=wanted.tool_call_id,
        deadline=Now() + allowance(kind, deadline),
        **fields,
    )
