"""Parsing an MCP tool's result into plain values. No I/O.

Each content block is read alone, so a malformed one does not affect the others.
"""

import base64
from collections.abc import Callable
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.file_names import file_name

from .endings import is_withheld
from .errors import CallFailed
from .repeats import merge_content
from .values import Blob, MCPResult

Block = dict[str, Any]
UNREADABLE = (
    "The tool ran, but its result cannot be read, so nothing says whether it succeeded. "
    "Check that before you call it again. The cause: {}"
)


class ResultUnreadable(Exception):
    """The server's error says that the tool ran, and that only its result was rejected."""


def result_of(answer: dict[str, Any]) -> MCPResult:
    """Read a result's JSON. Raises `CallFailed` or `ResultUnreadable` for one that reports an error."""
    content, structured = answer.get("content"), answer.get("structuredContent")
    if content is None and structured is None:  # as from a server older than the field, or one that has it wrong
        structured = {name: each for name, each in answer.items() if name not in ("_meta", "isError", "resultType")}
        structured = {name: each for name, each in structured.items() if each is not None} or None
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    parts = [_part(block) for block in blocks]
    blobs = list(dict.fromkeys(part for part in parts if isinstance(part, Blob)))
    files = {_encoded(block): part.name for block, part in zip(blocks, parts, strict=True) if isinstance(part, Blob)}
    value = merge_content([part for part in parts if isinstance(part, str)], structured, blocks, files)
    if answer.get("isError") in (True, "true"):
        if is_withheld(words := jsontext.as_text(value)):
            raise ResultUnreadable(words)
        raise CallFailed(words + (f" [Files left out, since the call failed: {len(blobs)}.]" if blobs else ""))
    return MCPResult(value, blobs)


def unreadable(cause: str) -> MCPResult:
    """Return a stand-in for a result that cannot be read. It is no failure, which would invite a second run."""
    return MCPResult(UNREADABLE.format(cause[:500]), [])


def _part(block: Any) -> str | Blob:
    """Read one block. One that is malformed, or of a later version's type, is given as its JSON."""
    match block:
        case {"type": str(kind)} if kind in READERS and (part := READERS[kind](block)) is not None:
            return part
    return jsontext.as_text(block)


def _text(block: Block) -> str | None:
    return text if isinstance(text := block.get("text"), str) else None


def _media(block: Block) -> str | Blob | None:
    return _blob(file_name(block["type"], _media_type(block)), block.get("data"), _media_type(block))


def _resource(block: Block) -> str | Blob | None:
    match block.get("resource"):
        case {"blob": str(encoded), **file}:
            name = str(file.get("uri") or "").rpartition("/")[2][-200:].strip()
            return _blob(name or "resource", encoded, _media_type(file))
        case {"uri": str(uri), "text": str(text)}:
            return f"{uri}:\n{text}"
    return None


def _link(block: Block) -> str:
    """Describe a link to a resource, without what is only for display, such as icons that are data URLs."""
    return jsontext.dumps({name: each for name, each in block.items() if name not in ("icons", "annotations", "_meta")})


READERS: dict[str, Callable[[Block], str | Blob | None]] = {
    "text": _text,
    "image": _media,
    "audio": _media,
    "resource": _resource,
    "resource_link": _link,
}


def _media_type(block: dict[Any, Any]) -> str:
    return media_type if isinstance(media_type := block.get("mimeType"), str) else ""


def _encoded(block: Block) -> str:
    return str(block["resource"]["blob"] if block["type"] == "resource" else block["data"])


def _blob(name: str, encoded: object, media_type: str) -> str | Blob | None:
    if not isinstance(encoded, str):
        return None
    try:
        return Blob(name, base64.b64decode(encoded), media_type)
    except ValueError:
        return f"[The file {name} is left out, since it is not valid base64.]"
