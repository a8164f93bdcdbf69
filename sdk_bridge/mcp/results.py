"""A server's tools and results, as plain values. No I/O."""

import base64
from contextlib import suppress
from typing import Any

from mcp import types

from sdk_bridge import jsontext
from sdk_bridge.file_names import file_name

from .errors import CallFailed
from .values import Blob, ListedTool, Result


def listed_tool(tool: types.Tool) -> ListedTool:
    hints = tool.annotations or types.ToolAnnotations()
    schema = {name: value for name, value in tool.input_schema.items() if name != "$schema"}  # Gemini refuses that key
    return ListedTool(
        tool.name, tool.description or "", schema, bool(hints.read_only_hint), bool(hints.idempotent_hint)
    )


def result_of(result: types.CallToolResult) -> Result:
    """Raises `CallFailed` for one that reports an error."""
    parts = [_part(block) for block in result.content]
    blobs = [part for part in parts if isinstance(part, Blob)]
    value = _value("\n".join(part for part in parts if isinstance(part, str)), result.structured_content)
    if result.is_error:
        left_out = f" [Files left out, since the call failed: {len(blobs)}.]" if blobs else ""
        raise CallFailed(jsontext.as_text(value) + left_out)
    return Result(value, blobs)


def _value(text: str, structured: Any) -> Any:
    """Servers usually say the same in both, and the model need read it only once."""
    if structured is None or structured == {"result": text}:
        return text
    with suppress(ValueError):
        if not text or jsontext.loads_as_floats(text) == structured:
            return structured
    return {"text": text, "structured": structured}


def _part(block: types.ContentBlock) -> str | Blob:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _blob(file_name(block.type, block.mime_type), block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            return _blob(str(file.uri).rpartition("/")[2][-200:].strip() or "resource", file.blob, file.mime_type or "")
        case types.EmbeddedResource(resource=types.TextResourceContents() as text):
            return f"{text.uri}:\n{text.text}"
    return block.model_dump_json(by_alias=True, exclude_none=True)  # such as a link, which is never fetched


def _blob(name: str, encoded: str, media_type: str) -> str | Blob:
    try:
        return Blob(name, base64.b64decode(encoded), media_type)
    except ValueError:
        return f"[The file {name} is left out, since it is not valid base64.]"
