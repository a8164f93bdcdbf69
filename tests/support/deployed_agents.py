"""The agents of a `Deployment`."""

import json
import os
import time
from pathlib import Path

from sessions_app.agents import Agent, Provider, RemoteAgent, ToolContext, tool


def note(ctx, tool, value):
    start = {"tool": tool, "value": value, "session": ctx.session_id, "call": ctx.call_id, "url": ctx.callback_url}
    with Path(os.environ["STARTS_FILE"]).open("a") as starts:
        starts.write(json.dumps({**start, "pid": os.getpid()}) + "\n")


def hold(until):
    while until and not Path(until).exists():
        time.sleep(0.02)


@tool(idempotent=True)
def look(ctx: ToolContext, value: str, seconds: float = 0, until: str = "") -> str:
    note(ctx, "look", value)
    time.sleep(seconds)
    hold(until)
    return f"<{value}>"


@tool
def charge(ctx: ToolContext, value: str, seconds: float = 0, until: str = "") -> str:
    note(ctx, "charge", value)
    time.sleep(seconds)
    hold(until)
    return f"<{value}>"


@tool(needs_approval=True)
def refund(ctx: ToolContext, value: str) -> str:
    note(ctx, "refund", value)
    return f"<{value}>"


@tool(deferred=True)
def build(ctx: ToolContext, value: str) -> None:
    note(ctx, "build", value)


provider = Provider(base_url=os.environ.get("MODEL_URL", ""), api_key=os.environ["API_KEY"])
helper = Agent("helper", model="scripted", provider=provider, tools=[refund, charge], serve_remote=True)
ask = RemoteAgent("ask", description="-", url=f"{os.environ['PEER_URL']}/agents/helper", token=os.environ["API_TOKEN"])
worker = Agent(
    "worker", model="scripted", provider=provider, tools=[look, charge, refund, build, ask], builtin_tools=["bash"]
)
