"""Which connection has a session's state at an MCP server, so that the model is told when that state is lost."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from sdk_bridge import jsontext
from sdk_bridge.mcp.pool import Hold, close_connections, pool, started_pool
from sdk_bridge.mcp.slots import Labels
from sdk_bridge.mcp.values import ListedTool, MCPResult, Route
from sessions_app.agents import MCPServer
from sessions_app.conf import options
from sessions_app.engine.db import Lease, limited_transaction, query_in_handler, release_connection
from sessions_app.engine.jobs import Service
from sessions_app.models import Call, MCPState, Session

from .handler_results import retry_while_database_is_down
from .mcp_links import require_link
from .mcp_progress import with_progress


class SessionConnection:
    """The connection on which one call runs."""

    def __init__(self, lease: Lease[Call], server: MCPServer, hold: Hold, recorded: str) -> None:
        self._lease, self._server, self.hold, self._recorded = lease, server, hold, recorded

    def record(self) -> None:
        """Store that the session's state is now here. If it was elsewhere, the call's result will say so."""
        if (state_id := self.hold.state_id) == self._recorded:
            return
        with limited_transaction():
            state, _ = MCPState.objects.get_or_create(
                session_id=self._lease.row.session_id, name=self._server.name, defaults={"connection": state_id}
            )
            if state.connection != state_id:
                if state.connection:
                    Call.objects.filter(pk=self._lease.row.pk).update(lost_state_of=self._server.name)
                MCPState.objects.filter(pk=state.pk).update(connection=state_id)
        self._recorded = state_id

    async def call(self, instructions: str, tool: ListedTool, arguments: dict[str, Any]) -> MCPResult:
        """Call a tool, and show its progress on the call. `instructions` are the server's, as the model has them."""
        call = self._lease.row
        if tool.route == Route.RESOURCE:
            await sync_to_async(query_in_handler)(require_link, call, self._server, arguments["uri"], instructions)
        try:
            return await with_progress(call, partial(self.hold.call, tool, arguments))
        finally:
            if self.hold.state_id != self._recorded:  # the call was given a cookie
                await sync_to_async(retry_while_database_is_down)(self.record)


@contextmanager
def connection_for(lease: Lease[Call], server: MCPServer) -> Iterator[SessionConnection]:
    """Keep the session's connection to the server in use. Raises `Unreachable` or `NoRoom`."""
    session = lease.row.session
    states = MCPState.objects.filter(session=session.pk, name=server.name).values_list("connection", flat=True)
    whose, recorded = (None, "") if server.shared else (str(session.pk), states.first() or "")
    release_connection()
    hold = pool().hold(server.address, options().RULE_SECONDS, labels_of(session, server), whose, recorded)
    try:
        yield SessionConnection(lease, server, hold, recorded)
    finally:
        hold.release()


def labels_of(session: Session | None, server: MCPServer) -> Labels:
    """Return the labels by which a worker shares its MCP connections fairly.

    They hold all that may tell one agent or tenant from another.
    """
    if not session:
        return frozenset([server.address])
    values = (("value", jsontext.dumps(pair, sort_keys=True)) for pair in map(list, session.metadata.items()))
    whose = ("agent", session.agent), ("owner", session.owner_id), ("keys", frozenset(session.metadata))
    return frozenset([server.address, *whose, *values])


class UnwantedConnections(Service):
    """Closes the connections of pruned sessions, of children that have ended, and those that others have replaced."""

    _looked_at = 0.0

    def close(self) -> None:
        close_connections()

    def check_running_work(self) -> None:
        """Close the unwanted connections. It looks once in `SWEEP_SECONDS`, if any session has one here."""
        if (ours := started_pool()) and time.monotonic() - self._looked_at >= options().SWEEP_SECONDS:
            self._looked_at = time.monotonic()
            ours.close_unwanted(_wanted)


def _wanted(sessions: set[str]) -> set[str]:
    ended = Session.objects.filter(pk__in=sessions, parent__isnull=False, turns__ended_at__isnull=False)
    states = MCPState.objects.filter(session__pk__in=sessions).exclude(session__in=ended.values("pk"))
    return set(states.values_list("connection", flat=True))
