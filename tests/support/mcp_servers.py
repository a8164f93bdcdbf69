"""Real MCP servers: `server-everything` and `server-filesystem` from npm, and `mcp-server-git`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from sdk_bridge.mcp.pool import pool

from .clis import is_running
from .npm import installed
from .servers import Service

PACKAGE, VERSION = "@modelcontextprotocol/server-everything", "2026.8.31"
FILESYSTEM = "@modelcontextprotocol/server-filesystem"
SECRET = "a-secret-for-the-server"
GIT = str(Path(sys.executable).with_name("mcp-server-git"))
CHANGING = [sys.executable, str(Path(__file__).with_name("changing_mcp_server.py"))]
BROWSER = [sys.executable, str(Path(__file__).with_name("browser_mcp_server.py"))]


def everything(transport="stdio"):
    """Its command."""
    folder = installed("mcp-everything", PACKAGE, VERSION)
    return [shutil.which("node"), str(folder / "node_modules" / PACKAGE / "dist/index.js"), transport]


def filesystem(root):
    """Its command."""
    folder = installed("mcp-filesystem", FILESYSTEM, VERSION)
    return [shutil.which("node"), str(folder / "node_modules" / FILESYSTEM / "dist/index.js"), str(root)]


def on_typescript_sdk(source):
    """The options of a server that this JavaScript sets up, on the official SDK. It has `server`, and zod's `z`."""
    program = f"""
        import {{ McpServer }} from "@modelcontextprotocol/sdk/server/mcp.js";
        import {{ StdioServerTransport }} from "@modelcontextprotocol/sdk/server/stdio.js";
        import {{ z }} from "zod";
        const server = new McpServer({{ name: "-", version: "1" }});
        {source}
        await server.connect(new StdioServerTransport());
    """
    command = [shutil.which("node"), "--input-type=module", "--eval", program]
    return {"command": command, "cwd": installed("mcp-everything", PACKAGE, VERSION)}


class EverythingOverHTTP(Service):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.options = {"env": {"PORT": str(self.port)}}

    def command(self):
        return everything("streamableHttp")


class BrowserOverHTTP(Service):
    """`keeps` is where it keeps a client's page. See `browser_mcp_server.py`."""

    def __init__(self, keeps):
        super().__init__()
        self.keeps, self.url = keeps, f"http://127.0.0.1:{self.port}/mcp"

    def command(self):
        return [*BROWSER, self.keeps, str(self.port)]

    def requests(self):
        """Their JSON-RPC methods, or else their HTTP ones."""
        return (self.folder / "requests").read_text().split()


def connections():
    """This process's open ones."""
    return [place.connection for place in pool()._slots.by_key.copy().values() if place.connection.is_open]


def repository(folder):
    """With one commit, and a new file that is staged."""
    folder.mkdir()
    (folder / "new.txt").write_text("new")
    settings = [["config", "user.name", "test"], ["config", "user.email", "test@example.com"]]
    for command in (["init", "-q"], *settings, ["commit", "-qm", "First", "--allow-empty"], ["add", "."]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return str(folder)


def started_by(pid=None):
    """The stdio servers below a process, and what they started."""
    found = []
    for child in psutil.Process(pid or os.getpid()).children(recursive=True):
        try:
            found += [child] if "LAYOVER_MCP_CONNECTION" in child.environ() and is_running(child) else []
        except psutil.Error:
            continue
    return found
