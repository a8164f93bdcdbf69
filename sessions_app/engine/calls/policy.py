"""A call's policy: what its tool's declaration said when the model made the call.

It is kept in the call's row, so that web processes and sweepers need not have the tool, or the same version of it.
Only one change is ever made to it: `tool_idempotent` is turned off if the tool loses that option.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from sessions_app.declarations.tool_sources import ToolDescription
from sessions_app.models import Call


@dataclass(frozen=True)
class Policy:
    """The options of a tool that its call keeps. The fields have the names of their columns."""

    tool_kind: str  # for a permission, the kind of call that its approval lets through
    tool_idempotent: bool
    tool_time_limit: timedelta | None = None
    tool_shown: bool = False  # also if its session's owner is asked to approve it
    tool_has_is_result: bool = False

    @classmethod
    def of_tool(cls, tool: ToolDescription | None) -> Self:
        """Read a tool's policy. A tool that is not declared counts as a plain one that is not safe to repeat."""
        if not tool:
            return cls(Call.Kind.TOOL, False)
        is_shown = bool(tool.shown or (tool.needs_approval and tool.approver == "owner"))
        return cls(tool.kind, tool.idempotent, tool.time_limit, is_shown, tool.is_result is not None)

    @classmethod
    def of_call(cls, call: Call) -> Self:
        return cls(call.tool_kind, call.tool_idempotent, call.tool_time_limit, call.tool_shown, call.tool_has_is_result)


NO_TOOL = Policy("", False)  # for the approval of a built-in tool, or of a remote agent's
