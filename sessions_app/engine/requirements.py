"""Which workers declare which agents and tools. During a deploy, old and new code run side by side."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sdk_bridge import jsontext
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.declarations.agent import HOOKS, Declaration
from sessions_app.declarations.tool_sources import ToolDescription
from sessions_app.models import Worker
from sessions_app.text.formatting import duration

Declared = dict[str, dict[str, dict[str, Any]]]  # by agent and then by tool, as in a worker's row
ANY_TOOL = "any tool"  # listed among the tools of an agent whose `configure` may give it others


@dataclass(frozen=True)
class Requirement:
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
        """Whether this process can do the work. A tool that no declaration names may come from `configure`."""
        if self.is_declared_here():
            return True
        agent = registry.find_declaration(self.agent)
        return bool(self.tool and agent and agent.configure) and not self.is_declared_by_a_worker()

    def is_met_by(self, worker: Worker) -> bool:
        return self._is_declared_by(worker) or bool(self.tool and ANY_TOOL in (self._entries_of(worker) or ()))

    def is_declared_here(self) -> bool:
        if not (agent := registry.find_declaration(self.agent)):
            return False
        if not self.tool:
            return not self.hook or getattr(agent, self.hook) is not None
        tool = agent.described_tool(self.tool)
        return self._takes(tool.kind) if tool else self._has_its_prefix(_prefix_entries(agent))

    def is_declared_by_a_worker(self) -> bool:
        """Whether a live worker declares what is required."""
        return any(map(self._is_declared_by, live_workers()))

    def has_several_workers(self) -> bool:
        return sum(map(self.is_met_by, live_workers())) > 1

    def is_lacked_by(self, workers: list[Worker]) -> bool:
        """Whether some of these workers read the work's queue, and none has what it needs."""
        return any(self.task in worker.tasks for worker in workers) and not any(map(self.is_met_by, workers))

    def has_other_schema_elsewhere(self, tool: ToolDescription) -> bool:
        declared = [worker.agents for worker in live_workers() if self.is_met_by(worker)]
        ours = _summary(tool)
        return any(agents[self.agent].get(self.tool, ours) != ours for agents in declared)

    def is_for_another_version(self, unfit_version: str) -> bool:
        """Whether this worker has the agent's version that could not do the work, and a live worker has another."""
        if not unfit_version or unfit_version != version_here(self.agent):
            return False
        able = filter(self.is_met_by, live_workers())
        return any(_version(self._entries_of(worker)) != unfit_version for worker in able)

    def _is_declared_by(self, worker: Worker) -> bool:
        if (entries := self._entries_of(worker)) is None:
            return False
        if self.hook:
            return _entry_of(self.hook) in entries
        if self.tool in entries:
            return self._takes(entries[self.tool].get("kind", ""))
        return not self.tool or self._has_its_prefix(entries)

    def _entries_of(self, worker: Worker) -> dict[str, Any] | None:
        """Return what a worker declares for this agent.

        None if it lacks the agent, or does not read the task's queue.
        """
        return worker.agents.get(self.agent) if self.task in worker.tasks else None

    def _has_its_prefix(self, entries: dict[str, Any]) -> bool:
        return any(self.tool.startswith(entry["prefix"]) for entry in entries.values() if "prefix" in entry)

    def _takes(self, declared_kind: str) -> bool:
        return not self.kind or self.kind == declared_kind


def live_workers() -> list[Worker]:
    return [worker for worker in Worker.objects.with_read_at().filter(stopped=False) if worker.is_alive]


def declared_here() -> Declared:
    return _described(registry.declarations())


def version_here(agent: str) -> str:
    return _version(_described([each for each in registry.declarations() if each.name == agent]).get(agent))


def given_up(requirement: Requirement) -> str:
    return f"No worker has declared {requirement} for {duration(options().UNDECLARED_SECONDS)} (UNDECLARED_SECONDS)."


def _described(agents: list[Declaration]) -> Declared:
    declared: Declared = {}
    for agent in reversed(agents):
        with suppress(Exception):  # its own turns fail, and name the cause
            hooks: dict[str, Any] = {_entry_of(name): {} for name in HOOKS if getattr(agent, name)}
            tools = {tool.name: _summary(tool) for tool in agent.described_tools()}
            declared[agent.name] = tools | hooks | _prefix_entries(agent) | ({ANY_TOOL: {}} if agent.configure else {})
    return declared


def _entry_of(hook: str) -> str:
    """Return a hook's key among an agent's tools in a worker's row. No tool can have such a name."""
    return f"hook {hook}"


def _prefix_entries(agent: Declaration) -> dict[str, Any]:
    """Return a worker row's entries for the name prefixes of sources whose tools only a running server can list."""
    prefixes = filter(None, (source.name_prefix() for source in agent.tools))
    return {f"tools of {prefix}": {"prefix": prefix} for prefix in prefixes}


def _summary(tool: ToolDescription) -> dict[str, Any]:
    return {"kind": str(tool.kind), "schema": _checksum(tool.arguments.schema)}


def _version(entries: dict[str, Any] | None) -> str:
    """Return a checksum that is equal on all workers that declare the same tools and hooks for an agent."""
    return str(_checksum(entries))


def _checksum(value: Any) -> int:
    return zlib.crc32(jsontext.dumps(value, sort_keys=True).encode())
