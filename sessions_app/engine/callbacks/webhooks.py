"""Webhooks to a tool with `is_result`, which says whether a body ends the wait or is only progress.

The web process asks it. If that process cannot, as while it has older code than the workers, the body is held, and a
worker asks it in a hook. Many senders never post a second time.
"""

from copy import deepcopy
from dataclasses import replace
from functools import partial

from sdk_bridge import jsontext
from sdk_bridge.remote import Outcome
from sessions_app.agents import Refuse
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine.calls.kind import Received, ReceivedResult
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.calls.session_agent import SetUpFailed, configured
from sessions_app.engine.db import limited_transaction, locked
from sessions_app.engine.errors import Conflict, error_text
from sessions_app.engine.hooks import add_hook
from sessions_app.engine.jobs import TimeUp, UserCodeFailed, run_limited, run_user_code
from sessions_app.lock_waits import note_lock
from sessions_app.logs import logger
from sessions_app.models import Call
from sessions_app.redaction import safe_traceback, storable

from . import deliveries
from .deliveries import Verdict

DIALECT = "plain"
IS_RESULT = "is_result"  # the name of the hook that judges held bodies
WEB_SECONDS = 2.0  # how long a request's thread waits for users' code
MOST_HELD = 100

Judgement = bool | UserCodeFailed


class CannotAsk(Exception):
    """Raised when a process cannot run a tool's `is_result`, so that the body has to be held."""


def deliver_if_result(call: Call, result: ReceivedResult) -> Verdict:
    """Settle a call with a body that was posted to `/result`, unless its tool says that this is no result."""
    if not call.tool_has_is_result:
        return deliveries.deliver(call, result)
    try:
        if call.deliveries.filter(verdict=Verdict.HELD).exists():
            raise CannotAsk("An earlier body is still held.")
        return _act_on(call, result, _ask_briefly(call, result.outcome.output))
    except CannotAsk as cause:
        return _hold(call, result, error_text(cause))


def judge_held(call: Call, tries: int) -> None:
    """Act on a call's held bodies, oldest first. Raises `CannotAsk`, if another try may go better."""
    while held := call.deliveries.filter(verdict=Verdict.HELD).first():
        if not Call.objects.filter(pk=call.pk).open().exists():
            call.deliveries.filter(verdict=Verdict.HELD).update(verdict=Verdict.LATE, reason="")
            return
        result = ReceivedResult(Received(held.body, DIALECT, ok=True), Outcome(True, jsontext.loads(held.body)))
        judgement = _ask(call, result.outcome.output, may_be_gone=tries >= options().MAX_ATTEMPTS)
        with limited_transaction():
            _act_on(call, result, judgement)
            held.delete()


def _ask_briefly(call: Call, body: object) -> Judgement:
    try:
        return run_limited(partial(_ask, call, body), WEB_SECONDS)  # guard: a webhook waits only briefly for is_result
    except TimeUp as left:
        left.thread.close_idle_connections()
    raise CannotAsk(f"The tool's `is_result` gave no answer in {WEB_SECONDS:g} s.")


def _ask(call: Call, body: object, *, may_be_gone: bool = False) -> Judgement:
    """Run the tool's `is_result` on a copy of the body. If that raises, return the error.

    With `may_be_gone`, a tool that lacks the option has lost it for good, and is not just this process's older version.
    """
    agent = declared = registry.find_declaration(call.session.agent)
    try:
        agent = declared and configured(declared, call.session)
    except Refuse:  # a refusal stops new work, and not the result of a job that has started
        pass
    except SetUpFailed as error:
        raise CannotAsk(error) from None
    tool = agent.described_tool(call.name) if agent else None
    if not (tool and tool.is_result):
        if tool and may_be_gone:
            return True
        raise CannotAsk(f"This process does not declare {call.name} with `is_result`.")
    try:
        return bool(run_user_code(partial(tool.is_result, deepcopy(body)), then=bool))
    except UserCodeFailed as failure:
        if not body:  # as when a sender checks the URL
            return False
        where = call.session_id, call.id, call.name
        logger.error("session=%s call=%s `is_result` of %s raised:\n%s", *where, safe_traceback(failure.error))
        return failure


def _act_on(call: Call, result: ReceivedResult, judgement: Judgement) -> Verdict:
    if judgement is True:
        return deliveries.deliver(call, result)
    received = replace(result.request, ok=None)
    if judgement is False:
        record_progress(call, "working", "", result.outcome.output)
        return deliveries.note(call, replace(received, status="working"))
    deliveries.reject(call, received, error_text(f"`is_result` of {call.name} raised {judgement}"), whole=True)
    return Verdict.REJECTED


def _hold(call: Call, result: ReceivedResult, cause: str) -> Verdict:
    """Keep the body whole, as JSON, and leave it to a worker."""
    received = Received(jsontext.dumps_as_ascii(storable(result.outcome.output)), DIALECT)
    note_lock(call.session_id, must_wait=True)
    with limited_transaction():
        call = locked(call)  # guard: a body is held under the session's lock
        if not call.is_open:
            return deliveries.record(call, replace(result.request, ok=None), Verdict.LATE)
        if call.deliveries.filter(verdict=Verdict.HELD).count() >= MOST_HELD:
            raise Conflict(f"{MOST_HELD} bodies for this call are waiting for a worker. Send it again later.")
        deliveries.new_delivery(call.id, received, Verdict.HELD, f"{cause} A worker will judge it.", whole=True).save()
        add_hook(call.turn, IS_RESULT, call=call)
    return Verdict.HELD
