"""Listing an MCP server's tools. Each is validated alone, so a malformed one does not affect the others."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from sdk_bridge.jsontext import value_at

from . import schemas
from .values import Catalog, ListedTool, Route

MAX_TOOLS = 500
RESOURCES_SECONDS = 3
FAULTS_NAMED = 3  # the most faults that are reported for one tool
PAGE: ContextVar[list[ListedTool]] = ContextVar("layover_mcp_page")  # `read_page` adds a page's tools to this
RESOURCE_READER = ListedTool(
    "read_resource",
    "Read a resource of this server, by a URI that one of its results or its instructions gave you.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    only_reads=True,
    is_idempotent=True,
    route=Route.RESOURCE,
)


async def read_page(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Parse a page of tools, as middleware, before the `mcp` package can reject the page for one bad tool.

    The package gets only what it needs to make calls: each usable tool's name, and the schema that names its headers.
    """
    page = await send(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page
    tools = await asyncio.to_thread(lambda: [listed_tool(each) for each in page["tools"]])
    PAGE.get([]).extend(tools)
    usable = [{"name": tool.name, "inputSchema": _for_package(tool.schema)} for tool in tools if tool.is_offered]
    return page | {"tools": usable}


async def catalog_of(client: Client, *, has_resources: bool) -> Catalog:
    """List all of the server's tools, sorted by name.

    Run this in its own asyncio task, since it sets a context variable.
    """
    by_name: dict[str, ListedTool] = {}
    cursor = None
    for _ in range(MAX_TOOLS):
        PAGE.set(tools := list[ListedTool]())
        page = await client.list_tools(cursor=cursor)
        accepted = {tool.name for tool in page.tools}
        for tool in (_as_usable(each, client, accepted) for each in tools):
            if by_name.setdefault(tool.name, tool) != tool:  # nothing says which of them a call would run
                by_name[tool.name] = _left_out(tool.name, "the server lists different tools under this name")
        if len(by_name) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            if has_resources:
                by_name.setdefault(RESOURCE_READER.name, RESOURCE_READER)
            return Catalog([by_name[name] for name in sorted(by_name)], client.instructions or "")
    raise ValueError(f"it has more than {MAX_TOOLS} tools, or pages of them")


async def has_resources(client: Client) -> bool:
    """Whether the server has any resource to read. The Python SDK declares the capability for every server."""
    if not client.server_capabilities.resources:
        return False
    try:
        async with asyncio.timeout(RESOURCES_SECONDS):
            with suppress(MCPError, ValidationError):
                if (await client.list_resource_templates()).resource_templates:
                    return True
            with suppress(MCPError, ValidationError):
                return bool((await client.list_resources()).resources)
    except TimeoutError:  # an empty list would not take so long
        return True
    return False


def listed_tool(wire: Any) -> ListedTool:
    """Read one tool from its JSON. Fields that Layover does not use, such as its output schema, may be anything."""
    if not (isinstance(name := value_at(wire, "name"), str) and name.strip()):
        return _left_out("", "it has no name")
    visibility = value_at(wire, "_meta", "ui", "visibility")  # of MCP Apps, where "app" is the server's own page
    if visibility is not None and "model" not in (visibility if isinstance(visibility, list) else [visibility]):
        return _left_out(name, "")
    try:
        schema, faults = schemas.repaired(wire.get("inputSchema"))
    except schemas.Unusable as error:
        return _left_out(name, str(error))
    return ListedTool(
        name,
        description if isinstance(description := wire.get("description"), str) else "",
        schema,
        only_reads=value_at(wire, "annotations", "readOnlyHint") is True,
        is_idempotent=value_at(wire, "annotations", "idempotentHint") is True,
        route=Route.TASK if value_at(wire, "execution", "taskSupport") == "required" else Route.CALL,
        fault=", ".join(faults[:FAULTS_NAMED]),
    )


def _as_usable(tool: ListedTool, client: Client, accepted: set[str]) -> ListedTool:
    """Leave the tool out if it cannot be called over this connection."""
    if tool.is_offered and tool.name not in accepted:
        return _left_out(tool.name, "its input schema has an x-mcp-header that is not valid")
    capabilities = client.server_capabilities.model_dump() if tool.route == Route.TASK else None
    if capabilities and value_at(capabilities, "tasks", "requests", "tools", "call") is None:
        return _left_out(tool.name, "it runs only as a task, and the server takes none")
    return tool


def _for_package(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop the properties whose schema is `true` or `false`, which the package refuses in older protocols."""
    properties = {name: each for name, each in schema.get("properties", {}).items() if isinstance(each, dict)}
    return schema | {"properties": properties}


def _left_out(name: str, fault: str) -> ListedTool:
    return ListedTool(name, "", {}, only_reads=False, is_idempotent=False, is_offered=False, fault=fault)
