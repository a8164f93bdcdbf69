"""Layover as an MCP client. Only `connection.py` and `results.py` import the package `mcp`, which is an extra."""
