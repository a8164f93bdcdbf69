"""A session's configuration, which every resume must repeat in full."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdk_bridge.providers.history import ToolSpec
from sdk_bridge.providers.provider import Provider

from .confinement.access import Access
from .errors import TurnError
from .framing import Message
from .journal_file import Redact

__all__ = ["Provider", "SessionConfig", "ToolSpec"]

# Nothing on the worker's machine may add instructions, tools or hooks to an agent.
ISOLATION: Message = {
    "enableConfigDiscovery": False,
    "enableFileHooks": False,
    "enableHostGitOperations": False,
    "enableOnDemandInstructionDiscovery": False,
    "enableSessionStore": False,
    "enableSessionTelemetry": False,
    "enableSkills": False,
    "skipEmbeddingRetrieval": True,
    "memory": {"enabled": False},
}
# Without this, the runtime silently drops a tool's picture if it does not know the model.
VISION: Message = {"modelCapabilities": {"supports": {"vision": True}}}
# What the runtime is told when the gateway makes the requests. The address is never contacted.
BEHIND_GATEWAY: Message = {
    "model": "layover",
    "provider": {"type": "openai", "baseUrl": "http://127.0.0.1:0", "maxPromptTokens": 10**9},
    "infiniteSessions": {"enabled": False},
    **VISION,
}
# For some models, the runtime replaces each tool on the left with the one on the right.
OTHER_NAMES = {"create": "apply_patch", "edit": "apply_patch", "grep": "rg"}


@dataclass(frozen=True, kw_only=True)
class SessionConfig:
    model: str
    instructions: str
    provider: Provider | None = None
    tools: tuple[ToolSpec, ...] = ()
    builtin_tools: tuple[str, ...] = ()
    access: Access | None = None  # what its built-in tools may reach
    skills: tuple[Path, ...] = ()
    answer_schema: Any = None  # for a provider's structured output
    redact: Redact | None = None  # applied to tool output before it reaches the journal or the gateway's provider

    def declares(self, tool_name: str) -> bool:
        return any(tool.name == tool_name for tool in self.tools)

    def offers(self, tool_name: str) -> bool:
        return self.declares(tool_name) or tool_name in self.builtin_tools

    def wire(self, *, gateway: bool = False) -> Message:
        others = {OTHER_NAMES[name] for name in self.builtin_tools if name in OTHER_NAMES and not gateway}
        tools = [{**vars(tool), "skipPermission": True, "overridesBuiltInTool": True} for tool in self.tools]
        return {
            **(BEHIND_GATEWAY if gateway else self._model()),
            **({"workingDirectory": str(self.access.folder)} if self.access else {}),
            "systemMessage": {"mode": "replace", "content": self.instructions},
            "tools": tools,
            # Without this list, the runtime would offer the shell and the file tools.
            "availableTools": [*(tool.name for tool in self.tools), *self.builtin_tools, *sorted(others)],
            # With False, protocol 2 runs shell commands without asking.
            "requestPermission": True,
            # Otherwise a result over 20 kB becomes a pointer to a file on this machine.
            "largeOutput": {"enabled": False},
            # Streamed deltas show that a slow model is still working.
            "streaming": True,
            **ISOLATION,
            **self._skills(),
        }

    def _skills(self) -> Message:
        folders = [str(folder) for folder in self.skills]
        return {"enableSkills": True, "skillDirectories": folders, "includedBuiltinSkills": []} if folders else {}

    def _model(self) -> Message:
        """Return the model and provider settings for a runtime that makes model requests itself, with no gateway."""
        if not (provider := self.provider):
            return {"model": self.model}
        if provider.headers or provider.body or callable(provider.api_key):
            raise TurnError(
                "This Copilot CLI is too old for a Provider with `headers`, `body` or a function as `api_key`. "
                "Unset COPILOT_CLI_PATH to use the pinned one.",
                transient=False,
            )
        fields = {
            "type": provider.type,
            "baseUrl": provider.base_url,
            "apiKey": provider.current_key(),
            "wireApi": provider.wire_api,
            "azure": provider.azure_api_version and {"apiVersion": provider.azure_api_version},
            "maxPromptTokens": provider.max_prompt_tokens,
        }
        return {"model": self.model, "provider": {name: value for name, value in fields.items() if value}, **VISION}
