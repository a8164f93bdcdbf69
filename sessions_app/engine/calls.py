"""Creating calls. The caller holds the session's lock."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from django.db.models.functions import Now

from sdk_bridge.copilot.events import PermissionRequest, Request
from sdk_bridge.copilot.journal import Journal
from sessions_app.agents import Agent, Tool
from sessions_app.arguments import InvalidArguments
from sessions_app.conf import options
from sessions_app.models import Call, TerminalEvent, Turn
from sessions_app.models.fields import printable
from sessions_app.redaction import new_token

from .settle import settle
from .wake import RUN_TOOL, wake


@dataclass(frozen=True)
class Wanted:
    """What the model asked for. Built before the transaction, since users' validators run here."""

    request_id: str
    tool_call_id: str
    name: str
    arguments: Any
    tool: Tool[..., Any] | None = None
    builtin: bool = False
    problem: str = ""

    @classmethod
    def of(cls, request: Request, agent: Agent, journal: Journal) -> Self:
        if isinstance(request, PermissionRequest):
            use = journal.use(request.tool_call_id)
            name, arguments = (use.name, use.arguments) if use else (request.kind, {})
            return cls(request.id, request.tool_call_id, name, arguments, builtin=True)
        tool = agent.tool_named(request.name)
        problem = _problem(tool, request.arguments) if tool else ""
        return cls(request.id, request.tool_call_id, request.name, request.arguments, tool, problem=problem)


def open_call(turn: Turn, wanted: Wanted) -> None:
    tool = wanted.tool
    if wanted.problem:  # nobody is asked to approve what cannot run
        call = _create(turn, wanted, Call.Kind.TOOL, None)
        settle(call, TerminalEvent.Source.HANDLER, ok=False, output=wanted.problem)
    elif wanted.builtin or (tool and tool.needs_approval):
        _create(turn, wanted, Call.Kind.PERMISSION, tool.approval_deadline if tool else None)
    else:
        open_tool_call(turn, wanted)


def open_tool_call(turn: Turn, wanted: Wanted) -> None:
    """If the tool is no longer declared, the worker that takes the call says so."""
    tool = wanted.tool
    kind, token = (Call.Kind.DEFERRED, new_token()) if tool and tool.deferred else (Call.Kind.TOOL, None)
    call = _create(turn, wanted, kind, tool.deadline if tool else None, token=token, due_at=Now())
    wake(RUN_TOOL, call.id)


def allowance(kind: str, declared: timedelta | None) -> timedelta:
    defaults: dict[str, float] = {
        Call.Kind.TOOL: options().TOOL_DEADLINE_SECONDS,
        Call.Kind.PERMISSION: options().APPROVAL_DEADLINE_SECONDS,
        Call.Kind.DEFERRED: options().DEFERRED_DEADLINE_SECONDS,
    }
    return declared or timedelta(seconds=defaults[kind])


def _create(turn: Turn, wanted: Wanted, kind: Call.Kind, deadline: timedelta | None, **fields: Any) -> Call:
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


def _problem(tool: Tool[..., Any], arguments: Any) -> str:
    try:
        tool.arguments.parse(arguments)
    except InvalidArguments as error:
        return str(error)
    except Exception as error:  # a validator's own fault
        return f"Invalid arguments: {type(error).__name__}: {error}"
    return ""
