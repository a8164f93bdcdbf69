"""Adapting an agent's tools in advance, where its provider is known to refuse them as declared. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdk_bridge import jsontext

from . import mends
from .endpoint import Endpoint
from .families import is_claude
from .history import Call, ToolSpec, json_object
from .schemas import plain_root, valid_names, with_valid_names
from .wires.anthropic import Anthropic


@dataclass(frozen=True)
class Change:
    """How a request differs from what its agent declares, and why."""

    text: str  # for an operator
    tools: tuple[str, ...] = ()  # the names of the affected tools
    leaves_out: bool = False


class OfferedTools:
    def __init__(self, tools: Sequence[ToolSpec], endpoint: Endpoint) -> None:
        self.changes: list[Change] = []
        self._real_names: dict[str, dict[str, str]] = {}  # by tool, and by the name that the model sees
        model = endpoint.base_model
        self._checks_names = isinstance(endpoint.wire, Anthropic) or is_claude(model) or "gemini" in model.lower()
        if (limit := endpoint.most_tools) and len(tools) > limit:
            mend = mends.limit_tools(tools, limit)
            self.changes.append(Change(f"{mend.effect}.", mend.tools, leaves_out=True))
        self.tools = tuple(map(self._mended, tools[:limit]))

    def restore(self, call: Call) -> Call:
        """Rename a call's arguments from the property names that the model saw back to the tool's real ones."""
        if not (names := self._real_names.get(call.name)):
            return call
        arguments = {names.get(name, name): value for name, value in (json_object(call.arguments) or {}).items()}
        return replace(call, arguments=jsontext.dumps(arguments))

    def _mended(self, tool: ToolSpec) -> ToolSpec:
        schema, rules = plain_root(tool.parameters)
        if rules:
            keywords = ", ".join(f"`{keyword}`" for keyword in rules)
            self._note(tool, f"has {keywords} moved from the top of its schema to its description")
            words = f"\n\nThe arguments must also match this JSON Schema: {jsontext.dumps(rules)}"
            tool = replace(tool, description=tool.description + words)
        names = valid_names(schema)  # other models get these too, once their provider has refused the real ones
        self._real_names[tool.name] = {offered: real for real, offered in names.items()}
        if names and self._checks_names:
            self._note(tool, f"has {mends.new_names(names)}")
            schema = with_valid_names(schema)
        return replace(tool, parameters=schema)

    def _note(self, tool: ToolSpec, what: str) -> None:
        text = f"The tool {tool.name} works, but the model's copy {what}, which the provider would refuse otherwise."
        self.changes.append(Change(text, (tool.name,)))
