"""Running a tool's handler."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import InterfaceError, OperationalError, connection
from django.db.models.functions import Coalesce, Now
from pydantic_core import to_jsonable_python

from sdk_bridge import jsontext
from sessions_app import registry
from sessions_app.agents import AnyTool, Tool, ToolContext
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import safe_traceback, storable, without_secrets

from .leases import Lease, stopping
from .settle import settle
from .wanted import blocking

logger = logging.getLogger("layover")

STORE_TRIES = 120  # a second apart: the database may be restarting, and the result exists only here


def run_tool(call_id: object) -> None:
    """One guarded update starts a handler, so it starts once however many wake-ups arrive."""
    startable = Call.objects.due().filter(state=Call.State.PENDING, deadline__gt=Now())
    started = {"state": Call.State.RUNNING, "started_at": Coalesce("started_at", Now())}
    if stopping.is_set() or not (lease := Lease.take(startable, call_id, **started)):
        return
    call = lease.row
    with lease.renewed():
        ok, output = _invoke(call, registry.find_tool(call.session.agent, call.name))
        if ok and call.kind == Call.Kind.DEFERRED:
            _insist(partial(_await_callback, call))
        else:
            _insist(partial(_store, call, ok, output))


def _invoke(call: Call, tool: AnyTool | None) -> tuple[bool, Any]:
    if not isinstance(tool, Tool):
        return False, f"Agent {call.session.agent} no longer declares the tool {call.name}."
    if tool.deferred != (call.kind == Call.Kind.DEFERRED):
        return False, f"The declaration of {call.name} changed while this call waited, so it did not run."
    try:
        arguments = tool.arguments.parse(call.arguments)
        if tool.arguments.context_name:
            arguments[tool.arguments.context_name] = _context(call)
        value = blocking(tool.function)(**arguments)
    except Exception as error:
        where = call.session_id, call.turn_id, call.id
        logger.error("session=%s turn=%s call=%s %s raised:\n%s", *where, call.name, safe_traceback(error))
        return False, without_secrets(f"{type(error).__name__}: {error}")
    if call.kind == Call.Kind.DEFERRED:
        return True, None
    try:
        return True, jsontext.loads_bounded(jsontext.dumps(to_jsonable_python(value)))
    except Exception as error:
        return False, without_secrets(f"The tool ran, but what it returned is not JSON: {error}")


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


def _await_callback(call: Call) -> None:
    """Even if the lease has expired meanwhile: the job is known to have started after all."""
    this_attempt = Call.objects.filter(pk=call.pk, fence=call.fence).open()
    this_attempt.update(state=Call.State.PENDING, lease_until=None, due_at=None)


def _store(call: Call, ok: bool, output: Any) -> None:
    """No fence here: a result is true even if it comes from a worker that was given up for dead."""
    if not settle(call, TerminalEvent.Source.HANDLER, ok=ok, output=output):
        winner, output = TerminalEvent.objects.get(call=call), storable(output)
        if (winner.ok, winner.output) != (ok, output):
            Call.objects.filter(pk=call.pk).update(late_result={"ok": ok, "output": output})


def _insist(write: Callable[[], None]) -> None:
    for tries_left in reversed(range(STORE_TRIES)):
        try:
            return write()
        except (OperationalError, InterfaceError):
            if not tries_left:
                raise
            connection.close()
            time.sleep(1)
    return None
