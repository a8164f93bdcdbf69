"""What the model asks for, judged before any transaction, since users' validators and rules run here."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from asgiref.sync import async_to_sync

from sdk_bridge.copilot.events import PermissionRequest, Request
from sdk_bridge.copilot.journal import Journal
from sessions_app.agents import Agent, AnyTool, ApprovalRequest, Deny, Ruling
from sessions_app.arguments import InvalidArguments
from sessions_app.models import Session
from sessions_app.redaction import safe_traceback

logger = logging.getLogger("layover")

SHARED_ID = "Several calls of this step have the same id, so none of them ran. Make them one at a time."


@dataclass(frozen=True)
class Wanted:
    request_id: str
    tool_call_id: str
    name: str
    arguments: Any
    tool: AnyTool | None = None
    builtin: bool = False
    problem: str = ""  # why it cannot run
    ruling: Ruling = None

    @property
    def gated(self) -> bool:
        return self.builtin or bool(self.tool and self.tool.needs_approval)


def blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    """Users' handlers and rules may be `async def`."""
    return async_to_sync(function) if inspect.iscoroutinefunction(function) else function


def judge(request: Request, agent: Agent, session: Session, journal: Journal) -> Wanted:
    uses = journal.uses(request.tool_call_id)
    if isinstance(request, PermissionRequest):
        name, arguments = (uses[0].name, uses[0].arguments) if uses else (request.kind, {})
        wanted = Wanted(request.id, request.tool_call_id, name, arguments, builtin=True)
    else:
        wanted = Wanted(
            request.id, request.tool_call_id, request.name, request.arguments, agent.tool_named(request.name)
        )
    if len(uses) > 1:  # the runtime then asks for the first of them each time
        return replace(wanted, problem=SHARED_ID)
    try:
        arguments = wanted.tool.arguments.parse(wanted.arguments) if wanted.tool else wanted.arguments
    except InvalidArguments as error:
        return replace(wanted, problem=str(error))
    except Exception as error:  # a validator's own fault
        return replace(wanted, problem=f"Invalid arguments: {type(error).__name__}: {error}")
    return replace(wanted, ruling=_ruling(agent, session, wanted.name, arguments)) if wanted.gated else wanted


def _ruling(agent: Agent, session: Session, name: str, arguments: Any) -> Ruling:
    """A rule that fails, or gives anything but a verdict, leaves the decision to a person."""
    if not agent.approval_rule:
        return None
    request = ApprovalRequest(name=name, arguments=arguments, session_id=str(session.id), metadata=session.metadata)
    try:
        ruling = blocking(agent.approval_rule)(request)
        if not isinstance(ruling, bool | Deny | None):
            raise TypeError(f"An approval rule must return True, False, Deny or None, not {ruling!r}.")
    except Exception as error:
        logger.error("session=%s The approval rule failed on %s:\n%s", session.id, name, safe_traceback(error))
        return None
    return ruling
