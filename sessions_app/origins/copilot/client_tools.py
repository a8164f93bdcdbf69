"""The tools that a chat's front end declared for a turn. None can stand in for one of the agent's own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sessions_app.agents import Agent
from sessions_app.declarations.agent import SHELL_COMPANIONS, SKILL_TOOL
from sessions_app.declarations.arguments import SchemaArguments
from sessions_app.declarations.checks import BUILTIN_TOOLS
from sessions_app.declarations.tool_sources import ToolDescription, ToolSource
from sessions_app.models import Call, Turn


@dataclass(frozen=True)
class ClientTool(ToolSource):
    name: str
    description: str
    parameters: dict[str, Any] | None

    def describe(self) -> Iterator[ToolDescription]:
        arguments = SchemaArguments(self.parameters)
        yield ToolDescription(
            name=self.name, description=self.description, arguments=arguments, kind=Call.Kind.CLIENT, shown=True
        )


def with_client_tools(agent: Agent, turn: Turn) -> Agent:
    if not turn.client_tools:
        return agent
    taken = {
        *BUILTIN_TOOLS,
        *SHELL_COMPANIONS,
        *[SKILL_TOOL] * bool(agent.skills),
        *(tool.name for tool in agent.described_tools()),
    }
    prefixes = tuple(filter(None, (source.name_prefix() for source in agent.tools)))  # also of a server that is down
    free = [each for each in turn.client_tools if each["name"] not in taken and not each["name"].startswith(prefixes)]
    return replace(agent, tools=[*agent.tools, *(ClientTool(**each) for each in free)])
