"""Running tools from the official Copilot SDK's `define_tool`.

That package is slow to import, so Layover uses it only if the user's code has imported it.
"""

import asyncio
import base64
import inspect
import sys
from dataclasses import dataclass
from typing import Any

from sdk_bridge.file_names import file_name

from .attachments import Attachment
from .tool_sources import HandlerFailed

MODULE = "copilot.tools"


def is_sdk_tool(value: object) -> bool:
    return MODULE in sys.modules and isinstance(value, sys.modules[MODULE].Tool)


@dataclass(frozen=True)
class SDKHandler:
    """Adapts one of the SDK's tools to the signature of a handler."""

    tool: Any

    def __call__(self, arguments: dict[str, Any], context: Any) -> Any:
        """Run the tool, or return a coroutine that does if its function is `async`.

        The SDK makes a coroutine of a plain function too. That gets an event loop of its own, since it may block.
        """
        ids = {"session_id": context.session_id, "tool_call_id": context.call_id}
        invocation = sys.modules[MODULE].ToolInvocation(**ids, tool_name=self.tool.name, arguments=arguments)
        return self._run(invocation) if self._is_async() else asyncio.run(self._run(invocation))

    def faults(self) -> list[tuple[str, str]]:
        name, faults = self.tool.name, []
        if self.tool.handler is None:
            faults.append((f"{name} has no handler.", "Give it one, or write it with @tool(deferred=True)."))
        if getattr(self.tool, "is_terminal", False):
            remedy = "Take that out. For an answer with a structure, give the agent an `output_type`."
            faults.append((f"{name} has `is_terminal`, and only the model's answer ends a turn.", remedy))
        return faults

    def _is_async(self) -> bool:
        handler = self.tool.handler
        wrapped = inspect.getclosurevars(handler).nonlocals.get("fn") if inspect.isfunction(handler) else None
        return inspect.iscoroutinefunction(wrapped or handler)

    async def _run(self, invocation: Any) -> Any:
        result = self.tool.handler(invocation)
        result = await result if inspect.isawaitable(result) else result
        text, files = result.text_result_for_llm, [_attachment(each) for each in result.binary_results_for_llm or ()]
        if result.result_type != "success":
            left_out = f" [Files left out, since the call failed: {len(files)}.]" if files else ""
            raise HandlerFailed(f"{text or result.result_type}{left_out}") from RuntimeError(result.error or text)
        return {"text": text, "files": files} if files else text


def _attachment(binary: Any) -> Attachment:
    name = binary.description[:200].strip() or file_name(binary.type, binary.mime_type)
    return Attachment(name, base64.b64decode(binary.data), binary.mime_type)
