"""The public names with which users declare agents and their tools. They are defined in `declarations/`."""

from sdk_bridge.copilot.config import Provider

from .declarations.agent import Agent, ApprovalRequest, CopilotServer, Deny, Refuse
from .declarations.attachments import Attachment
from .declarations.mcp_servers import MCPServer
from .declarations.remote_agents import RemoteAgent
from .declarations.sandbox import Sandbox
from .declarations.tools import Tool, ToolContext, tool
from .declarations.waits import Ask, Sleep, WaitFor, ask_user, sleep

__all__ = [
    "Agent",
    "ApprovalRequest",
    "Ask",
    "Attachment",
    "CopilotServer",
    "Deny",
    "MCPServer",
    "Provider",
    "Refuse",
    "RemoteAgent",
    "Sandbox",
    "Sleep",
    "Tool",
    "ToolContext",
    "WaitFor",
    "ask_user",
    "sleep",
    "tool",
]
