"""What the model asks for, judged before any transaction, since users' validators and rules run here."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from sdk_bridge.copilot.events import PermissionRequest, Request
from sdk_bridge.copilot.journal import Journal
from sessions_app.agents import Agent, AnyTool, ApprovalRequest, Deny
from sessions_app.arguments import InvalidArguments
from sessions_app.models import Session
from sessions_app.redaction import safe_traceback

logger = logging.getLogger("layover")


@dataclass(frozen=True)
class Wanted:
    request_id: str
    tool_call_id: str
    name: str
    arguments: Any
    tool: AnyTool | None = None
    builtin: bool = False
    problem: str = ""  # with the arguments
    ruling: bool | Deny | None = None

    @property
    def gated(self) -> bool:
        return self.builtin or bool(self.tool and self.tool.needs_approval)


def judge(request: Request, agent: Agent, session: Session, journal: Journal) -> Wanted:
    if isinstance(request, PermissionRequest):
        use = journal.use(request.tool_call_id)
        name, arguments = (use.name, use.arguments) if use else (request.kind, {})
        wanted = Wanted(request.id, request.tool_call_id, name, arguments, builtin=True)
    else:
        tool = agent.tool_named(request.name)
        wanted = Wanted(request.id, request.tool_call_id, request.name, request.arguments, tool)
        try:
            arguments = tool.arguments.parse(request.arguments) if tool else None
        except InvalidArguments as error:
            return replace(wanted, problem=str(error))
        except Exception as error:  # a validator's own fault
            return replace(wanted, problem=f"Invalid arguments: {type(error).__name__}: {error}")
    return replace(wanted, ruling=_ruling(agent, session, wanted.name, arguments)) if wanted.gated else wanted


def _ruling(agent: Agent, session: Session, name: str, arguments: Any) -> bool | Deny | None:
    """A rule that fails, or gives anything but a verdict, leaves the decision to a person."""
    if not agent.approval_rule:
        return None
    request = ApprovalRequest(name=name, arguments=arguments, session_id=str(session.id), metadata=session.metadata)
    try:
        ruling = agent.approval_rule(request)
        if not isinstance(ruling, bool | Deny | None):
            raise TypeError(f"An approval rule must return True, False, Deny or None, not {ruling!r}.")
    except Exception as error:
        logger.error("session=%s The approval rule failed on %s:\n%s", session.id, name, safe_traceback(error))
        return None
    return ruling
