"""What the model asks for, as plans for calls. Users' validators and approval rules run here, in no transaction."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from sdk_bridge.copilot.events import PermissionRequest, Request, ToolUse
from sessions_app.agents import ApprovalRequest, Deny
from sessions_app.declarations.agent import Declaration, Ruling
from sessions_app.declarations.arguments import InvalidArguments
from sessions_app.declarations.tool_sources import ToolDescription
from sessions_app.engine.jobs import UserCodeFailed, run_rule
from sessions_app.logs import logger
from sessions_app.models import Call, Session, TerminalEvent
from sessions_app.redaction import safe_traceback

from .policy import NO_TOOL, Policy

SHARED_ID = "Several calls of this step have the same id, so none of them ran. Make them one at a time."


@dataclass(frozen=True)
class KnownOutcome:
    source: TerminalEvent.Source
    ok: bool
    output: Any


@dataclass(frozen=True)
class CallPlan:
    """All that is needed to create one call."""

    kind: str
    request_id: str
    tool_call_id: str
    name: str
    arguments: Any
    policy: Policy = NO_TOOL
    time_limit: timedelta | None = None  # None stands for the setting of its kind
    state: str = Call.State.PENDING
    arguments_changed: bool = False
    builtin: bool = False
    approver: str = "staff"
    parent: Call | None = None
    outcome: KnownOutcome | None = None  # the call is settled with it at once


def plan_request(request: Request, agent: Declaration, session: Session, uses: list[ToolUse]) -> CallPlan:
    """Plan the call for a runtime's request: validate its arguments, and apply the approval rule.

    `uses` are the calls of the model's step that have the request's `tool_call_id`.
    """
    ids, tool = (request.id, request.tool_call_id), None
    if isinstance(request, PermissionRequest):
        name, arguments = (uses[0].name, uses[0].arguments) if uses else (request.kind, {})
        plan = CallPlan(Call.Kind.PERMISSION, *ids, name, arguments, builtin=True)
    else:
        policy = Policy.of_tool(tool := agent.described_tool(request.name))
        plan = CallPlan(policy.tool_kind, *ids, request.name, request.arguments, policy, policy.tool_time_limit)
    if len(uses) > 1:  # the runtime then asks for the first of them each time
        return _refused(plan, SHARED_ID)
    try:
        arguments = validated(tool, plan.arguments) if tool else plan.arguments
    except InvalidArguments as error:
        return _refused(plan, str(error))
    if tool and tool.needs_approval:
        time_limit = tool.approval_time_limit or tool.time_limit
        plan = replace(plan, kind=Call.Kind.PERMISSION, time_limit=time_limit, approver=tool.approver)
    elif not plan.builtin:
        return plan
    return _ruled(plan, ruling_on(agent, session, plan.name, arguments))


def validated(tool: ToolDescription, arguments: Any) -> Any:
    """Parse a tool's arguments. Raises `InvalidArguments`, also if one of the tool's validators breaks."""
    try:
        return run_rule(partial(tool.arguments.parse, arguments))
    except UserCodeFailed as failure:
        is_validators_fault = not isinstance(failure.error, InvalidArguments)
        raise InvalidArguments(f"Invalid arguments: {failure}" if is_validators_fault else failure.error) from None


def _refused(plan: CallPlan, problem: str) -> CallPlan:
    """Make the plan of a call that cannot run fail at once, so that nobody is asked to approve it."""
    return replace(plan, kind=Call.Kind.TOOL, outcome=KnownOutcome(TerminalEvent.Source.HANDLER, False, problem))


def _ruled(plan: CallPlan, ruling: Ruling) -> CallPlan:
    if ruling is None:
        return plan
    reason = ruling.reason if isinstance(ruling, Deny) else None
    return replace(plan, outcome=KnownOutcome(TerminalEvent.Source.RULE, ruling is True, reason))


def ruling_on(agent: Declaration, session: Session, name: str, arguments: Any) -> Ruling:
    """Run the agent's approval rule on a call.

    A rule that fails, or gives anything but a ruling, leaves the decision to a person.
    """
    if agent.approval_rule is None:
        return None
    request = ApprovalRequest(name=name, arguments=arguments, session_id=str(session.id), metadata=session.metadata)
    try:
        ruling: Ruling = run_rule(partial(agent.approval_rule, request), then=_checked)
    except UserCodeFailed as failure:
        logger.error("session=%s The approval rule failed on %s:\n%s", session.id, name, safe_traceback(failure.error))
        return None
    return ruling


def _checked(ruling: object) -> Ruling:
    if not isinstance(ruling, bool | Deny | None):
        raise TypeError(f"An approval rule must return True, False, Deny or None, not {ruling!r}.")
    # A lazy text is translated here, while the rule's language is active.
    return Deny(str(ruling.reason)) if isinstance(ruling, Deny) else ruling
