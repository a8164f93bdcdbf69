from django.db import models

from .fields import ExactJSONField
from .table import Table


class MCPListing(Table):
    """The tools that an agent's MCP server last listed. With them, a turn goes on while the server is down."""

    key = models.CharField(max_length=64, primary_key=True)  # a keyed hash, since an address holds credentials
    agent = models.CharField(max_length=64)
    name = models.CharField(max_length=64)
    # The session that last asked. With a constraint, asking would wait for whoever has locked that session.
    session = models.ForeignKey(
        "Session", models.SET_NULL, null=True, blank=True, related_name="+", db_constraint=False
    )
    tools = ExactJSONField(null=True, blank=True, as_floats=True)
    instructions = models.TextField(blank=True)  # the server's, for the model
    asked_at = models.DateTimeField(db_index=True)
    failure = models.TextField(blank=True)
    failing_since = models.DateTimeField(null=True, blank=True)
    lacking = models.TextField(blank=True)  # the tools that its declaration names, and it does not have
    faults = models.TextField(blank=True)  # the tools that were mended or left out, and why
    change = models.TextField(blank=True)  # the latest, in words
    changed_at = models.DateTimeField(null=True, blank=True)


class MCPState(Table):
    """The connection on which a session last called an MCP server. On any other, its state there is lost."""

    # With a constraint, a call would wait for whoever has locked the session.
    session = models.ForeignKey("Session", models.CASCADE, related_name="+", db_constraint=False, db_index=False)
    name = models.CharField(max_length=64)  # the server's
    connection = models.CharField(max_length=32, blank=True)  # empty once the server has turned out stateless

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["session", "name"], name="layover_mcp_state")]
