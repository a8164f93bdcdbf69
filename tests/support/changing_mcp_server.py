"""A server on the official SDK, for what the real ones cannot be made to do. A file names its tools, or its fault."""

import os
import subprocess
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

words = Path(sys.argv[1]).read_text().split()
if "crash" in words:
    sys.exit(f"The key {os.environ.get('API_KEY')} has expired.")
if "blurt" in words:
    sys.exit(f"It cannot log in with {os.environ['WIBBLE']}.")
if "chatter" in words:
    print("key:", os.environ["API_KEY"], flush=True)
if "hang" in words:
    time.sleep(600)
if "spawn" in words:
    subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)

server = MCPServer("changing")


def tell(ctx: Context, value: str = "") -> str:
    headers = getattr(ctx.request_context.request, "headers", {})
    return f"<{value}{headers.get('x-tenant', '')}> {headers.get('authorization', '')}".strip()


def refuse(value: str) -> str:
    raise ToolError(value.format_map(os.environ))


def answer(value: str) -> str:
    return value.format_map(os.environ)


for name in words:
    server.tool(name)({"refuse": refuse, "answer": answer}.get(name, tell))
server.run(*(["streamable-http"] if sys.argv[2:] else []), **({"port": int(sys.argv[2])} if sys.argv[2:] else {}))
