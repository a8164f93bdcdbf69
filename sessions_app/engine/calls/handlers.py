"""Running a tool's handler once, and storing what it returned."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import InterfaceError, OperationalError, connection
from django.db.models.functions import Coalesce, Now

from sdk_bridge import jsontext
from sessions_app import registry
from sessions_app.agents import ToolContext
from sessions_app.arguments import InvalidArguments
from sessions_app.conf import options
from sessions_app.engine import limits
from sessions_app.engine.db.leases import Lease, back_off
from sessions_app.engine.db.statements import updated
from sessions_app.engine.db.transactions import LOCK_SECONDS, SHORT_LOCK_SECONDS, is_lock_timeout
from sessions_app.engine.declarations import Need, given_up
from sessions_app.engine.wake import RUN_TOOL
from sessions_app.json_values import to_json_value
from sessions_app.models import Call, TerminalEvent
from sessions_app.models.work import in_seconds
from sessions_app.redaction import safe_traceback, storable, without_secrets
from sessions_app.tool_sources import ToolDescription
from sessions_app.waits import Wait, WaitFor

from .policy import policy_of
from .returned_waits import settle_and_wait
from .settle import settle
from .user_code import UserCodeFailed, run_user_code

logger = logging.getLogger("layover")

OUTCOME_UNKNOWN = "session=%s call=%s The outcome of %s is unknown."
STORE_TRIES = 120  # a second apart: the database may be restarting, and the result exists only here


class HandlerFailed(Exception):
    """The message is written for the model."""


class OtherSchema(Exception):
    """The handler did not start. Its arguments are for a version of the tool that another worker has."""


def claim(call_id: object) -> Lease[Call] | None:
    """One guarded update starts a due call's work, so it starts once however many wake-ups arrive."""
    startable = Call.objects.due().filter(deadline__gt=Now())
    return Lease.take(startable, call_id, state=Call.State.RUNNING, started_at=Coalesce("started_at", Now()))


def run_handler(lease: Lease[Call], read: Callable[[Any], Any], on_return: Callable[[Call, Any], None]) -> None:
    """A failure settles the call. Otherwise `read` converts what the handler returned, and `on_return` gets that."""
    call = lease.row
    tool = registry.find_tool(call.session.agent, call.name)
    if policy_of(call).tool_idempotent and not (tool and tool.idempotent):  # a deploy has changed the tool
        if call.attempts > 1:  # so this repeat is for an operator to decide
            logger.warning(OUTCOME_UNKNOWN, call.session_id, call.id, call.name)
            lease.write(tool_idempotent=False, state=Call.State.UNKNOWN, lease_until=None)
            return
        lease.write(tool_idempotent=False)
    try:
        value = _invoke(call, tool, read)
    except OtherSchema:
        lease.write(state=Call.State.PENDING, lease_until=None, due_at=in_seconds(back_off(call.attempts)))
    except HandlerFailed as failure:
        store_result(call, ok=False, output=str(failure))
    else:
        on_return(call, value)


def as_result(value: Any) -> Any:
    """A JSON value, or a wait."""
    if isinstance(value, WaitFor):
        limits.event_key(value.key)
    if isinstance(value, Wait):
        return value
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    if any(isinstance(part, Wait) for part in parts):
        raise HandlerFailed(f"The tool ran, but it returned a wait inside a {type(value).__name__}, and not by itself.")
    try:
        return jsontext.loads_bounded(jsontext.dumps(to_json_value(value)))
    except Exception as error:
        raise HandlerFailed(f"The tool ran, but what it returned is not JSON: {error}") from None


def store_result(call: Call, *, ok: bool, output: Any) -> None:
    """No fence here: a result is true even if it comes from a worker that was given up for dead."""
    result = {"ok": ok, "output": output}
    if isinstance(output, Wait):
        result |= {
            "output": f"It returned {type(output).__name__}, and the turn waits for that.",
            "wait": storable(output.plan()),
        }

    def store() -> None:
        try:
            has_won = _settle_with(call, result, SHORT_LOCK_SECONDS)
        except OperationalError as error:
            if is_lock_timeout(error) and _keep_for_sweeper(call, result | {"output": storable(result["output"])}):
                return
            raise
        if not has_won:
            winner, late = TerminalEvent.objects.get(call=call), storable(result["output"])
            if (winner.ok, winner.output) != (ok, late):
                Call.objects.filter(pk=call.pk).update(late_result=result | {"output": late})

    retry_while_database_is_down(store)


def _settle_with(call: Call, result: dict[str, Any], lock_seconds: float = LOCK_SECONDS) -> bool:
    if wait := result.get("wait"):
        return settle_and_wait(call, result["output"], wait, lock_seconds)
    return settle(call, TerminalEvent.Source.HANDLER, **result, lock_seconds=lock_seconds)


def _keep_for_sweeper(call: Call, result: dict[str, Any]) -> bool:
    """Its session is locked. The result is safe in the call's own row, and the worker need not wait."""
    running = Call.objects.filter(pk=call.pk, state=Call.State.RUNNING)
    return bool(updated(running, SHORT_LOCK_SECONDS, late_result=result, lease_until=Now()))


def settle_with_kept_result(call: Call) -> bool:
    """For an open call. False if it has none. The caller holds the session's lock."""
    if kept := call.late_result:
        Call.objects.filter(pk=call.pk).update(late_result=None)
        _settle_with(call, kept)
    return bool(kept)


def retry_while_database_is_down(write: Callable[[], object]) -> None:
    for tries_left in reversed(range(STORE_TRIES)):
        try:
            write()
            return
        except (OperationalError, InterfaceError) as error:
            if not tries_left:
                raise
            if not is_lock_timeout(error):
                connection.close()
            time.sleep(1)


def _invoke(call: Call, tool: ToolDescription | None, read: Callable[[Any], Any]) -> Any:
    if tool is None or tool.handler is None or tool.kind != call.kind:
        changed = " Its declaration changed while this call waited." if tool else ""
        raise HandlerFailed(f"It did not run.{changed} {given_up(_need(call))}")
    context = _context(call) if tool.arguments.context_name else None
    try:
        return run_user_code(partial(tool.arguments.call, tool.handler, call.arguments, context), then=read)
    except UserCodeFailed as failure:
        if isinstance(failure.error, InvalidArguments) and _may_fit_elsewhere(call, tool):
            raise OtherSchema from None
        where = call.session_id, call.turn_id, call.id
        logger.error("session=%s turn=%s call=%s %s raised:\n%s", *where, call.name, safe_traceback(failure.error))
        cause = failure.error if isinstance(failure.error, HandlerFailed) else failure
        raise HandlerFailed(without_secrets(str(cause))) from None


def _need(call: Call) -> Need:
    return Need(RUN_TOOL, call.session.agent, call.name, call.kind)


def _may_fit_elsewhere(call: Call, tool: ToolDescription) -> bool:
    return call.attempts < options().MAX_ATTEMPTS and _need(call).has_other_schema_elsewhere(tool)


def _context(call: Call) -> ToolContext:
    return ToolContext(
        session_id=str(call.session_id),
        turn_id=str(call.turn_id),
        call_id=str(call.id),
        attempt=call.attempts,
        deadline=call.deadline,
        metadata=call.session.metadata,
        callback_url=call.callback_url,
    )
