"""Running a tool's handler once."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from typing import Any, cast

from django.db.models.functions import Coalesce, Now

from sdk_bridge.mcp.errors import NoRoom
from sessions_app.agents import Refuse, ToolContext
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.declarations.agent import Declaration
from sessions_app.declarations.arguments import InvalidArguments
from sessions_app.declarations.tool_sources import (
    FailureReported,
    HandlerCutOff,
    HandlerFailed,
    HandlerNotStarted,
    ToolDescription,
)
from sessions_app.engine.db import Lease, LeaseLost, back_off, update_rows
from sessions_app.engine.errors import error_text
from sessions_app.engine.jobs import NO_ERROR, Fail, JobError, JobOutcome, Retry, Snooze, UserCodeFailed, run_user_code
from sessions_app.engine.requirements import Requirement, given_up, version_here
from sessions_app.engine.wake import RUN_TOOL
from sessions_app.logs import logger
from sessions_app.models import Call
from sessions_app.redaction import error_without_secrets, hide_secrets_of, safe_traceback

from . import mcp_listings
from .handler_results import store_result
from .session_agent import SetUpFailed, configured

MAY_HAVE_RUN = "The outcome is unknown, and the call may have taken effect."
NO_ROOM = JobError("no_room", "This worker has no connection to an MCP server free for it.")
NO_ROOM_SECONDS = 3


def run_handler(
    lease: Lease[Call], read: Callable[[Call, Any], Any], on_return: Callable[[Call, Any], None]
) -> JobOutcome | None:
    """Find a call's tool, and run its handler. `read` converts what that returns, and `on_return` stores it."""
    call, declared = lease.row, registry.find_declaration(lease.row.session.agent)
    hide_secrets_of(call.session)
    try:
        with ExitStack() as held:  # an MCP server's connection, until the handler has ended
            tool = declared.described_tool(call.name) if declared else None
            may_be_of_mcp = not tool and _requirement(call).is_declared_here()
            if declared and (declared.configure or call.session.parent_id or may_be_of_mcp):
                tool = _find_tool(lease, declared, held)
            if call.tool_idempotent and not (tool and tool.idempotent):  # a deploy has changed it
                if call.attempts > 1:  # so this repeat is for an operator to decide
                    return Fail(NO_ERROR, fields={"tool_idempotent": False})
                lease.write(tool_idempotent=False)
                call.tool_idempotent = False
            on_return(call, _invoke(call, tool, partial(read, call)))
    except NoRoom:  # nothing has failed, so only the call's deadline ends the waiting
        return Snooze(NO_ROOM_SECONDS, NO_ROOM, is_counted=False)
    except (Refuse, HandlerNotStarted, SetUpFailed) as error:  # after a `Refuse`, the next advance fails the turn
        if _has_tries_left(call) and not isinstance(error, Refuse):
            fields = {"unfit_version": version_here(call.session.agent)}
            never_started = {"started_at": None} if call.attempts == 1 else {}
            return Snooze(back_off(call.snoozes + 1), JobError.of(error), fields=fields | never_started)
        lease.renew()  # or another worker may be running it by now
        words = f"{MAY_HAVE_RUN} It did not run again." if call.attempts > 1 else "It did not run."
        store_result(call, ok=False, output=f"{words} {error_text(error)}", may_have_run=call.attempts > 1)
    except HandlerCutOff as error:
        if not call.tool_idempotent:
            return Fail(JobError.of(error))
        if error.is_worth_repeating and call.attempts < options().MAX_ATTEMPTS:
            return Retry(JobError.of(error))
        store_result(call, ok=False, output=f"{MAY_HAVE_RUN} {error_text(error)}", may_have_run=True)
    except HandlerFailed as failure:
        store_result(call, ok=False, output=str(failure))
    return None


def _find_tool(lease: Lease[Call], declared: Declaration, held: ExitStack) -> ToolDescription | None:
    """Find the call's tool through `configure` and the agent's MCP servers.

    That takes time, so the call counts as started only if it is still wanted afterwards.
    """
    call = lease.row
    if call.attempts == 1:
        lease.write(started_at=None)
    tool = mcp_listings.for_call(configured(declared, call.session), lease, held)
    if not tool and declared.configure and _has_tries_left(call) and _requirement(call).has_several_workers():
        raise HandlerNotStarted(f"This worker's `configure` does not give {call.name}. Another's may.")
    if not update_rows(lease.still_ours().exclude(deadline__lte=Now()), started_at=Coalesce("started_at", Now())):
        raise LeaseLost  # guard: a handler starts only if its call is still wanted
    return tool


def _invoke(call: Call, tool: ToolDescription | None, read: Callable[[Any], Any]) -> Any:
    if tool is None or tool.handler is None or tool.kind != call.kind:
        raise HandlerFailed(f"It did not run. {_why_missing(call, tool)}")
    context = _context(call) if tool.arguments.context_name else None
    try:
        return run_user_code(partial(tool.arguments.call, tool.handler, call.arguments, context), then=read)
    except UserCodeFailed as failure:
        if isinstance(failure.error, HandlerNotStarted | HandlerCutOff):
            raise failure.error from None
        # guard: arguments for another version are left
        if isinstance(failure.error, InvalidArguments) and _may_fit_elsewhere(call, tool):
            raise HandlerNotStarted("Its arguments are for a version of the tool that another worker has.") from None
        where = call.session_id, call.turn_id, call.id, call.name
        if isinstance(failure.error, FailureReported):
            logger.warning("session=%s turn=%s call=%s %s failed.", *where)
        else:
            logger.error("session=%s turn=%s call=%s %s raised:\n%s", *where, safe_traceback(failure.error))
        cause = failure.error if isinstance(failure.error, HandlerFailed) else failure
        raise HandlerFailed(error_without_secrets(str(cause))) from None


def _why_missing(call: Call, tool: ToolDescription | None) -> str:
    if _requirement(call).is_met_here():  # the declaration has a `configure` or an MCP server that might give it
        return f"The agent no longer has {call.name}, as it was when this call was made."
    return ("Its declaration changed while this call waited. " if tool else "") + given_up(_requirement(call))


def _requirement(call: Call) -> Requirement:
    return Requirement(RUN_TOOL, call.session.agent, call.name, call.kind)


def _has_tries_left(call: Call) -> bool:
    return call.snoozes + 1 < options().MAX_ATTEMPTS


def _may_fit_elsewhere(call: Call, tool: ToolDescription) -> bool:
    return _has_tries_left(call) and _requirement(call).has_other_schema_elsewhere(tool)


def _context(call: Call) -> ToolContext:
    return ToolContext(
        session_id=str(call.session_id),
        turn_id=str(call.turn_id),
        call_id=str(call.id),
        attempt=call.attempts,
        deadline=cast(datetime, call.deadline),  # only a call that another program ends has none
        metadata=call.session.metadata,
        owner_id=call.session.owner_id,
        callback_url=call.callback_url,
    )
