"""A session's configuration, which every resume must repeat in full."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .framing import Message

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


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A model provider that the agent brings: OpenAI or a compatible server, Azure or Anthropic."""

    base_url: str
    type: Literal["openai", "azure", "anthropic"] = "openai"
    api_key: str = field(default="", repr=False)
    wire_api: Literal["completions", "responses"] | None = None
    azure_api_version: str | None = None
    max_prompt_tokens: int | None = None

    def wire(self) -> Message:
        fields = {
            "type": self.type,
            "baseUrl": self.base_url,
            "apiKey": self.api_key and self.api_key.strip(),
            "wireApi": self.wire_api,
            "azure": self.azure_api_version and {"apiVersion": self.azure_api_version},
            "maxPromptTokens": self.max_prompt_tokens,
        }
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Message


@dataclass(frozen=True, kw_only=True)
class SessionConfig:
    model: str
    instructions: str
    provider: Provider | None = None
    tools: tuple[ToolSpec, ...] = ()
    builtin_tools: tuple[str, ...] = ()
    working_directory: Path | None = None

    def declares(self, tool_name: str) -> bool:
        return any(tool.name == tool_name for tool in self.tools)

    def wire(self) -> Message:
        tools = [{**vars(tool), "skipPermission": True, "overridesBuiltInTool": True} for tool in self.tools]
        return {
            "model": self.model,
            **({"provider": self.provider.wire()} if self.provider else {}),
            **({"workingDirectory": str(self.working_directory)} if self.working_directory else {}),
            "systemMessage": {"mode": "replace", "content": self.instructions},
            "tools": tools,
            # Left out, this would bring back the shell and the file tools.
            "availableTools": [tool.name for tool in self.tools] + list(self.builtin_tools),
            # With False, protocol 2 runs shell commands without asking.
            "requestPermission": True,
            # Otherwise a result over 20 kB becomes a pointer to a file on this machine.
            "largeOutput": {"enabled": False},
            # Deltas tell a slow model from a silent one.
            "streaming": True,
            **ISOLATION,
        }
