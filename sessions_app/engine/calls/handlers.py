"""Running a tool's handler once."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from django.db.models.functions import Coalesce, Now

from sdk_bridge.mcp.errors import NoRoom
from sessions_app import registry
from sessions_app.agents import Declaration, Refuse, ToolContext
from sessions_app.arguments import InvalidArguments
from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease, LeaseLost, back_off
from sessions_app.engine.db.locks import update_rows
from sessions_app.engine.db.statements import START_CALL
from sessions_app.engine.declarations import Need, given_up, version_here
from sessions_app.engine.errors import error_text
from sessions_app.engine.wake import RUN_TOOL
from sessions_app.models import Call
from sessions_app.models.work import in_seconds
from sessions_app.redaction import error_without_secrets, hide_secrets_of, safe_traceback
from sessions_app.tool_sources import (
    MAY_HAVE_RUN,
    FailureReported,
    HandlerCutOff,
    HandlerFailed,
    HandlerNotStarted,
    ToolDescription,
)

from . import mcp_listings
from .handler_results import store_result
from .session_agent import SetUpFailed, configured
from .user_code import UserCodeFailed, run_user_code

logger = logging.getLogger("layover")

OUTCOME_UNKNOWN = "session=%s call=%s The outcome of %s is unknown."
NO_ROOM = "This worker has no connection to an MCP server free for it."
NO_ROOM_SECONDS = 3


def claim(call_id: object) -> Lease[Call] | None:
    """One guarded update starts a due call's work, so it starts once however many wake-ups arrive."""
    return Lease.take(Call, call_id, START_CALL)


def prepare_handler(
    lease: Lease[Call], read: Callable[[Call, Any], Any], on_return: Callable[[Call, Any], None]
) -> Callable[[], None]:
    """Finds the tool, and returns the rest of the work. A failure there settles the call.

    Otherwise `read` converts what the handler returned, and `on_return` gets that.
    """
    call, declared = lease.row, registry.find_declaration(lease.row.session.agent)
    hide_secrets_of(call.session)
    try:
        with ExitStack() as held:  # an MCP server's connection, until the handler has ended
            tool = declared.described_tool(call.name) if declared else None
            may_be_of_mcp = not tool and _need(call).is_declared_here()
            if declared and (declared.configure or call.session.parent_id or may_be_of_mcp):
                tool = _find_tool(lease, declared, held)
            return partial(_run_within, held.pop_all(), partial(_run_handler, lease, tool, read, on_return))
    except NoRoom:
        return partial(_wait_for_room, lease)
    except Refuse as refusal:  # the next advance is refused too, and fails the turn
        return partial(_fail_unstarted, lease, refusal)
    except (HandlerNotStarted, SetUpFailed) as error:
        return partial(_put_off, lease, error)


def _run_within(held: ExitStack, work: Callable[[], None]) -> None:
    with held:
        work()


def _find_tool(lease: Lease[Call], declared: Declaration, held: ExitStack) -> ToolDescription | None:
    """By `configure` and MCP servers, which take time. The call counts as started only if it is still wanted then."""
    call = lease.row
    if call.attempts == 1:
        lease.write(started_at=None)
    tool = mcp_listings.for_call(configured(declared, call.session), lease, held)
    if not tool and declared.configure and _has_tries_left(call) and _need(call).has_several_workers():
        raise HandlerNotStarted(f"This worker's `configure` does not give {call.name}. Another's may.")
    if not update_rows(lease.still_ours().exclude(deadline__lte=Now()), started_at=Coalesce("started_at", Now())):
        raise LeaseLost  # guard: a handler starts only if its call is still wanted
    return tool


def _run_handler(
    lease: Lease[Call],
    tool: ToolDescription | None,
    read: Callable[[Call, Any], Any],
    on_return: Callable[[Call, Any], None],
) -> None:
    call = lease.row
    is_idempotent = call.tool_idempotent
    if is_idempotent and not (tool and tool.idempotent):  # a deploy has changed it
        if call.attempts > 1:  # so this repeat is for an operator to decide
            return _leave_unknown(lease, tool_idempotent=False)
        lease.write(tool_idempotent=(is_idempotent := False))
    try:
        value = _invoke(call, tool, partial(read, call))
    except HandlerNotStarted as error:
        _put_off(lease, error)
    except HandlerCutOff as error:
        _after_cut_off(lease, error_text(error), is_idempotent=is_idempotent)
    except HandlerFailed as failure:
        store_result(call, ok=False, output=str(failure))
    else:
        on_return(call, value)
    return None


def _put_off(lease: Lease[Call], error: Exception) -> None:
    """Nothing ran, so this counts as no attempt."""
    if not _has_tries_left(call := lease.row):
        return _fail_unstarted(lease, error)
    counts = {"attempts": call.attempts - 1, "put_offs": call.put_offs + 1}
    never_started = {"started_at": None} if call.attempts == 1 else {}
    seconds, version = back_off(call.put_offs + 1), version_here(call.session.agent)
    _try_again(lease, seconds, error_text(error), unfit_version=version, **counts, **never_started)
    return None


def _wait_for_room(lease: Lease[Call]) -> None:
    """Nothing has failed, so this uses up no try. Only the call's deadline ends the waiting."""
    _try_again(lease, NO_ROOM_SECONDS, NO_ROOM, attempts=lease.row.attempts - 1)


def _fail_unstarted(lease: Lease[Call], error: Exception) -> None:
    lease.renew()  # or another worker may be running it by now
    outcome = f"{MAY_HAVE_RUN} It did not run again." if lease.row.attempts > 1 else "It did not run."
    store_result(lease.row, ok=False, output=f"{outcome} {error_text(error)}")


def _after_cut_off(lease: Lease[Call], cause: str, *, is_idempotent: bool) -> None:
    if not is_idempotent:
        _leave_unknown(lease, last_error=cause)
    elif lease.row.attempts < options().MAX_ATTEMPTS:
        _try_again(lease, back_off(lease.row.attempts), cause)
    else:
        store_result(lease.row, ok=False, output=f"{MAY_HAVE_RUN} {cause}")


def _try_again(lease: Lease[Call], seconds: float, cause: str, **fields: Any) -> None:
    lease.write(state=Call.State.PENDING, lease_until=None, due_at=in_seconds(seconds), last_error=cause, **fields)


def _leave_unknown(lease: Lease[Call], **fields: Any) -> None:
    logger.warning(OUTCOME_UNKNOWN, lease.row.session_id, lease.row.id, lease.row.name)
    lease.write(state=Call.State.UNKNOWN, lease_until=None, **fields)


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
    if _need(call).is_met_here():  # by its `configure` or an MCP server, as far as the declaration can tell
        return f"The agent no longer has {call.name}, as it was when this call was made."
    return ("Its declaration changed while this call waited. " if tool else "") + given_up(_need(call))


def _need(call: Call) -> Need:
    return Need(RUN_TOOL, call.session.agent, call.name, call.kind)


def _has_tries_left(call: Call) -> bool:
    return call.put_offs + 1 < options().MAX_ATTEMPTS


def _may_fit_elsewhere(call: Call, tool: ToolDescription) -> bool:
    return _has_tries_left(call) and _need(call).has_other_schema_elsewhere(tool)


def _context(call: Call) -> ToolContext:
    return ToolContext(
        session_id=str(call.session_id),
        turn_id=str(call.turn_id),
        call_id=str(call.id),
        attempt=call.attempts,
        deadline=call.deadline,
        metadata=call.session.metadata,
        owner_id=call.session.owner_id,
        callback_url=call.callback_url,
    )
