"""Which tools an agent's MCP servers have. The latest answer is stored, so a server that is down holds up no turn."""

import logging
from collections.abc import Callable
from dataclasses import astuple, replace
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.utils import timezone
from django.utils.crypto import salted_hmac

from sdk_bridge.mcp.errors import Unreachable
from sdk_bridge.mcp.pool import pool
from sdk_bridge.mcp.values import ListedTool
from sessions_app.agents import Agent, MCPServer
from sessions_app.conf import options
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import error_text
from sessions_app.mcp_servers import ListedServer
from sessions_app.models import MCPListing
from sessions_app.redaction import storable
from sessions_app.tool_sources import HandlerNotStarted

logger = logging.getLogger("layover")

FRESH_FOR = timedelta(seconds=60)
UNAVAILABLE = "\n\nThe tools of {} cannot be reached just now. If the task needs them, say so."


def for_model(agent: Agent, session_id: UUID | None) -> Agent:
    """The agent with its servers' tools. The model is told of a server that has never listed any."""
    agent = _with_tools(agent, partial(_recent, agent, session_id))
    missing = [source.name for source in agent.tools if isinstance(source, ListedServer) and source.listed is None]
    return (
        replace(agent, instructions=agent.instructions + UNAVAILABLE.format(", ".join(missing))) if missing else agent
    )


def for_call(agent: Agent, session_id: UUID, tool: str) -> Agent:
    """The server that may have this tool is asked now, which also tests its connection. Raises `HandlerNotStarted`."""

    failures = []

    def listing_of(server: MCPServer) -> MCPListing:
        listing = _stored(agent, server)
        if tool.startswith(server.name_prefix()) and _ask(server, listing, session_id).failure:
            failures.append(f"The MCP server {server.name} {listing.failure}")
            listing.tools = None
        return listing

    listed = agent if agent.described_tool(tool) else _with_tools(agent, listing_of)
    if failures and not listed.described_tool(tool):  # the name may fit two servers, such as crm and crm_eu
        raise HandlerNotStarted(failures[-1])
    return listed


def as_stored(agent: Agent) -> Agent:
    """No server is asked, so a web process may call this. Under a new credential, the server's latest list serves."""

    def listing_of(server: MCPServer) -> MCPListing:
        others = MCPListing.objects.filter(agent=agent.name, name=server.name, failure="").order_by("-asked_at")
        listing = _stored(agent, server)
        return listing if listing.tools is not None else others.first() or listing

    return _with_tools(agent, listing_of)


def _with_tools(agent: Agent, listing_of: Callable[[MCPServer], MCPListing]) -> Agent:
    if not any(isinstance(source, MCPServer) for source in agent.tools):
        return agent
    taken, sources = {*agent.builtin_tools, *(tool.name for tool in agent.described_tools())}, []
    for source in agent.tools:
        if isinstance(source, MCPServer):
            tools = listing_of(source).tools
            listed = None if tools is None else [ListedTool(**each) for each in tools]
            source = ListedServer(source.name, source, listed, frozenset(taken))
            taken.update(tool.name for tool in source.describe())
        sources.append(source)
    return replace(agent, tools=sources)


def _stored(agent: Agent, server: MCPServer) -> MCPListing:
    """An unsaved row, if there is none."""
    key = salted_hmac(
        "layover.mcp", ascii((agent.name, server.name, astuple(server.address))), algorithm="sha256"
    ).hexdigest()
    return MCPListing.objects.filter(pk=key).first() or MCPListing(key=key, agent=agent.name, name=server.name)


def _recent(agent: Agent, session_id: UUID | None, server: MCPServer) -> MCPListing:
    """Of all the sessions that find it old, one asks the server. So a slow server slows only that one."""
    listing = _stored(agent, server)
    if not listing.asked_at:
        return _ask(server, listing, session_id)
    unclaimed = MCPListing.objects.filter(pk=listing.pk, asked_at=listing.asked_at)
    # guard: one session asks an MCP server
    return (
        _ask(server, listing, session_id) if _is_old(listing) and unclaimed.update(asked_at=timezone.now()) else listing
    )


def _is_old(listing: MCPListing) -> bool:
    return not listing.asked_at or listing.asked_at < timezone.now() - FRESH_FOR


def _ask(server: MCPServer, listing: MCPListing, session_id: UUID | None) -> MCPListing:
    before, now = dict(vars(listing)), timezone.now()
    try:
        listed = pool().tools(server.address, options().RULE_SECONDS)
    except Unreachable as error:
        listing.failure, listing.failing_since = error_text(error), listing.failing_since or now
        logger.warning("session=%s The MCP server %s %s", session_id, server.name, listing.failure)
    else:
        tools = storable([vars(tool) for tool in listed])
        if listing.tools is not None and (change := _change(server, listing.tools, tools)):
            listing.change, listing.changed_at = error_text(change), now
        listing.tools, listing.lacking = tools, error_text(", ".join(server.lacking(listed)))
        listing.failure, listing.failing_since = "", None
    if _is_old(listing) or vars(listing) != before:
        listing.asked_at, listing.session_id = now, session_id
        fields = [each.name for each in MCPListing._meta.concrete_fields if not each.primary_key]
        with limited_transaction():
            MCPListing.objects.bulk_create(
                [listing], update_conflicts=True, update_fields=fields, unique_fields=["key"]
            )
    return listing


def _change(server: MCPServer, *listings: list[dict[str, Any]]) -> str:
    """In the tools that the agent offers. Empty if there is none."""
    old, new = (
        {tool["name"]: tool for tool in tools if server.tools is None or tool["name"] in server.tools}
        for tools in listings
    )
    groups = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "changed": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    return "; ".join(f"{verb} {', '.join(sorted(names))}" for verb, names in groups.items() if names)
