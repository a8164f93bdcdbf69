"""Which workers declare which agents and tools. During a deploy, old and new code run side by side."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sdk_bridge import jsontext
from sessions_app import registry
from sessions_app.agents import HOOKS
from sessions_app.conf import options
from sessions_app.formatting import duration
from sessions_app.models import Worker
from sessions_app.tool_sources import ToolDescription

Declared = dict[str, dict[str, dict[str, Any]]]  # by agent and then by tool, as in a worker's row


@dataclass(frozen=True)
class Need:
    """What a worker must have for a piece of work."""

    task: str
    agent: str
    tool: str = ""
    kind: str = ""  # of the tool's calls, if that matters
    hook: str = ""

    def __str__(self) -> str:
        if self.hook:
            return f"the hook {self.hook} of the agent {self.agent}"
        return f"the tool {self.tool} of the agent {self.agent}" if self.tool else f"the agent {self.agent}"

    def is_met_here(self) -> bool:
        if not (agent := registry.find_declaration(self.agent)):
            return False
        if not self.tool:
            return not self.hook or getattr(agent, self.hook) is not None
        tool = agent.described_tool(self.tool)
        return tool is not None and self._takes(tool.kind)

    def is_met_by(self, worker: Worker) -> bool:
        if self.task not in (worker.tasks or ()) or (tools := (worker.agents or {}).get(self.agent)) is None:
            return False
        if self.hook:
            return _entry_of(self.hook) in tools
        return not self.tool or (self.tool in tools and self._takes(tools[self.tool]["kind"]))

    def is_met(self) -> bool:
        """By a worker that is alive."""
        return any(map(self.is_met_by, live_workers()))

    def is_lacked_by(self, workers: list[Worker]) -> bool:
        """Some of them would take the work, and none has what it needs."""
        return any(self.task in (worker.tasks or ()) for worker in workers) and not any(map(self.is_met_by, workers))

    def has_other_schema_elsewhere(self, tool: ToolDescription) -> bool:
        declared = [worker.agents or {} for worker in live_workers() if self.is_met_by(worker)]
        return any(agents[self.agent][self.tool] != _summary(tool) for agents in declared)

    def _takes(self, declared_kind: str) -> bool:
        return not self.kind or self.kind == declared_kind


def live_workers() -> list[Worker]:
    return [worker for worker in Worker.objects.filter(stopped=False) if worker.is_alive]


def declared_here() -> Declared:
    declared = {}
    for agent in reversed(registry.declarations()):
        with suppress(Exception):  # its own turns fail, and name the cause
            hooks: dict[str, Any] = {_entry_of(name): {} for name in HOOKS if getattr(agent, name)}
            declared[agent.name] = {tool.name: _summary(tool) for tool in agent.described_tools()} | hooks
    return declared


def given_up(need: Need) -> str:
    return f"No worker has declared {need} for {duration(options().UNDECLARED_SECONDS)} (UNDECLARED_SECONDS)."


def _entry_of(hook: str) -> str:
    """Among an agent's tools, in a worker's row. No tool can have such a name."""
    return f"hook {hook}"


def _summary(tool: ToolDescription) -> dict[str, Any]:
    return {
        "kind": str(tool.kind),
        "schema": zlib.crc32(jsontext.dumps(tool.arguments.schema, sort_keys=True).encode()),
    }
