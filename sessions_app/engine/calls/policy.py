"""A call's policy: what its tool's declaration said when the model made the call.

It is kept in the call's row, so that web processes and sweepers need not have the tool, or the same version of it.
Only one change is ever made to it: `tool_idempotent` is turned off if the tool loses that option.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from sessions_app import registry
from sessions_app.models import Call
from sessions_app.tool_sources import ToolDescription


@dataclass(frozen=True)
class Policy:
    """The fields have the names of their columns."""

    tool_kind: str  # for a permission, the kind of call that its approval lets through
    tool_idempotent: bool | None  # None: the policy has yet to be read from the declaration
    tool_time_limit: timedelta | None = None

    @classmethod
    def of_tool(cls, tool: ToolDescription | None) -> Self:
        """A tool that this process does not declare is taken for a plain one. Its worker reads the real policy."""
        return cls(tool.kind, tool.idempotent, tool.time_limit) if tool else cls(Call.Kind.TOOL, None)


NO_TOOL = Policy("", False)  # for the approval of a built-in tool, or of a remote agent's


def policy_of(call: Call) -> Policy:
    """A row that release 1 wrote has no policy. The first process that declares its tool stores one, here."""
    if call.tool_idempotent is not None:
        return Policy(call.tool_kind, call.tool_idempotent, call.tool_time_limit)
    if call.builtin or call.parent_id:
        return NO_TOOL
    policy = Policy.of_tool(registry.find_tool(call.session.agent, call.name))
    if policy.tool_idempotent is not None:
        Call.objects.filter(pk=call.pk).update(**vars(policy))
    return policy
