"""Which tools an agent's MCP servers have. The latest answer is stored, so a server that is down holds up no turn."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import astuple, replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.utils.crypto import salted_hmac

from sdk_bridge.mcp.errors import NoRoom, Unreachable
from sdk_bridge.mcp.pool import pool
from sdk_bridge.mcp.values import ListedTool
from sessions_app import registry
from sessions_app.agents import Agent, MCPServer
from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import error_text
from sessions_app.mcp_servers import ListedServer, full_name
from sessions_app.models import Call, MCPListing, Session
from sessions_app.models.work import database_now
from sessions_app.redaction import storable
from sessions_app.tool_sources import HandlerNotStarted, ToolDescription

from .mcp_states import connection_for, labels_of

logger = logging.getLogger("layover")

FRESH_FOR = timedelta(seconds=60)
UNAVAILABLE = "\n\nThe tools of {} cannot be reached just now. If the task needs them, say so."

Tools = list[dict[str, Any]]  # as they are stored


def for_model(agent: Agent, session: Session | None) -> Agent:
    """The agent with its servers' tools. The model is told of a server that has never listed any."""
    agent = _with_tools(agent, partial(_tools_for_model, agent, session))
    missing = [source.name for source in agent.tools if isinstance(source, ListedServer) and source.listed is None]
    return (
        replace(agent, instructions=agent.instructions + UNAVAILABLE.format(", ".join(missing))) if missing else agent
    )


def for_call(agent: Agent, lease: Lease[Call], held: ExitStack) -> ToolDescription | None:
    """Find the call's tool. Its server is asked now, which also tests the connection. That stays in use in `held`.

    Raises `HandlerNotStarted` or `NoRoom`.
    """
    call, failure = lease.row, ""
    if tool := agent.described_tool(call.name):
        return tool
    for server in _servers_that_may_have(agent, call.name):
        listing = _stored(agent, server)
        with ExitStack() as holding:
            try:
                connection = holding.enter_context(connection_for(lease, server))
            except Unreachable as error:
                _record(server, listing, call.session, error)
                failure = f"The MCP server {server.name} {listing.failure}"
                continue
            hold = connection.hold
            _record(server, listing, call.session, None if hold.are_tools_private else hold.tools)
            tools = [ListedTool(**each) for each in _to_store(hold.tools)]
            listed = ListedServer(server.name, server, tools, agent.builtin_tools, connection.call)
            if tool := next((each for each in listed.describe() if each.name == call.name), None):
                connection.record()
                held.push(holding.pop_all())
                return tool
    if failure:
        raise HandlerNotStarted(failure)
    return None


def as_stored(agent: Agent, session: Session) -> Agent:
    """The agent with its servers' stored tools. No server is asked, so a web process may call this.

    Under a new credential, the server's latest list serves, unless that may be another tenant's.
    """

    def tools_of(server: MCPServer) -> Tools | None:
        listing = _stored(agent, server)
        others = MCPListing.objects.filter(agent=agent.name, name=server.name, failure="").order_by("-asked_at")
        if (declared := registry.find(agent.name)) and declared.configure:
            others = others.filter(session__owner=session.owner_id, session__metadata=session.metadata)
        tools: Tools | None = (listing if listing.tools is not None else others.first() or listing).tools
        return tools

    return _with_tools(agent, tools_of)


def _servers_that_may_have(agent: Agent, tool: str) -> list[MCPServer]:
    """A name may fit two, such as crm and crm_eu. The one that last listed it is first, so that no other is started."""
    servers = [each for each in agent.tools if isinstance(each, MCPServer) and tool.startswith(each.name_prefix())]

    def lacked_it(server: MCPServer) -> bool:
        return tool not in (full_name(server.name, each["name"]) for each in _stored(agent, server).tools or ())

    return sorted(servers, key=lacked_it) if len(servers) > 1 else servers


def _with_tools(agent: Agent, tools_of: Callable[[MCPServer], Tools | None]) -> Agent:
    if not any(isinstance(source, MCPServer) for source in agent.tools):
        return agent
    taken, sources = {*agent.builtin_tools, *(tool.name for tool in agent.described_tools())}, []
    for source in agent.tools:
        if isinstance(source, MCPServer):
            tools = tools_of(source)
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


def _tools_for_model(agent: Agent, session: Session | None, server: MCPServer) -> Tools | None:
    """A session's calls may have changed which tools its own connection has."""
    private = pool().private_tools(server.address, str(session.pk)) if session and not server.shared else None
    return _recent(agent, session, server).tools if private is None else _to_store(private)


def _recent(agent: Agent, session: Session | None, server: MCPServer) -> MCPListing:
    """Of all the sessions that find it old, one asks the server. So a slow server slows only that one."""
    listing = _stored(agent, server)
    if not listing.asked_at:
        return _ask(server, listing, session)
    unclaimed = MCPListing.objects.filter(pk=listing.pk, asked_at=listing.asked_at)
    # guard: one session asks an MCP server
    return _ask(server, listing, session) if _is_old(listing) and unclaimed.update(asked_at=database_now()) else listing


def _is_old(listing: MCPListing) -> bool:
    return not listing.asked_at or listing.asked_at < database_now() - FRESH_FOR


def _ask(server: MCPServer, listing: MCPListing, session: Session | None) -> MCPListing:
    with suppress(NoRoom):  # which is no fault of the server's
        try:
            listed = pool().tools(
                server.address, options().RULE_SECONDS, labels_of(session, server), shared=server.shared
            )
        except Unreachable as error:
            _record(server, listing, session, error)
        else:
            _record(server, listing, session, listed)
    return listing


def _record(
    server: MCPServer, listing: MCPListing, session: Session | None, answer: list[ListedTool] | Unreachable | None
) -> None:
    """Store how the server answered. None stands for a list that is one session's own, which others must not get."""
    before, now, session_id = dict(vars(listing)), database_now(), session.pk if session else None
    if isinstance(answer, Unreachable):
        listing.failure, listing.failing_since = error_text(answer), listing.failing_since or now
        logger.warning("session=%s The MCP server %s %s", session_id, server.name, listing.failure)
    else:
        listing.failure, listing.failing_since = "", None
    if isinstance(answer, list):
        tools = _to_store(answer)
        if listing.tools is not None and (change := _change(server, listing.tools, tools)):
            listing.change, listing.changed_at = error_text(change), now
        listing.tools, listing.lacking = tools, error_text(", ".join(server.lacking(answer)))
    if (answer is not None and _is_old(listing)) or vars(listing) != before:
        listing.asked_at, listing.session_id = now, session_id
        fields = [each.name for each in MCPListing._meta.concrete_fields if not each.primary_key]
        with limited_transaction():
            MCPListing.objects.bulk_create(
                [listing], update_conflicts=True, update_fields=fields, unique_fields=["key"]
            )


def _to_store(listed: list[ListedTool]) -> Tools:
    tools: Tools = storable([vars(tool) for tool in listed])
    return tools


def _change(server: MCPServer, *listings: Tools) -> str:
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
