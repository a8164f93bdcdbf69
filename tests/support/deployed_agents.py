"""The agents of a `Deployment`."""

import asyncio
import json
import os
import subprocess
import threading
import time
import uuid
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from django.contrib.auth import get_user_model

from sessions_app.agents import (
    Agent,
    Ask,
    CopilotServer,
    Provider,
    RemoteAgent,
    Sleep,
    ToolContext,
    WaitFor,
    ask_user,
    tool,
)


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


@tool
def count_users(ctx: ToolContext, until: str) -> int:
    """It uses the database only after its wait."""
    note(ctx, "count_users", "")
    hold(until)
    return get_user_model().objects.count()


@tool(needs_approval=True)
def refund(ctx: ToolContext, value: str) -> str:
    note(ctx, "refund", value)
    return f"<{value}>"


@tool(needs_approval=True, approver="owner")
def close_ticket(value: str) -> str:
    return f"Closed {value}."


@tool(deferred=True)
def build(ctx: ToolContext, value: str) -> None:
    note(ctx, "build", value)


@tool
def question(ctx: ToolContext, value: str) -> Ask:
    note(ctx, "question", value)
    return Ask(value)


@tool(idempotent=True)
def enquire(value: str) -> Ask:
    return Ask(value)


@tool
def nap(ctx: ToolContext, value: str, seconds: float) -> Sleep:
    note(ctx, "nap", value)
    return Sleep(timedelta(seconds=seconds))


@tool
def await_event(ctx: ToolContext, value: str) -> WaitFor:
    note(ctx, "await_event", value)
    return WaitFor(value)


def hook(row):
    with Path(os.environ["STARTS_FILE"]).with_name("hooks").open("a") as heard:
        heard.write(f"{row.session_id} {row.pk}\n")


@tool(deadline=timedelta(seconds=3))
def hang(ctx: ToolContext, value: str) -> None:
    note(ctx, "hang", value)
    threading.Event().wait()


@tool
async def hang_in_thread(ctx: ToolContext) -> None:
    note(ctx, "hang_in_thread", "")
    await asyncio.to_thread(threading.Event().wait)


def checkout_of(session):
    """Return the session's checkout on this worker's disk, and clone it if it is missing."""
    folder = Path(os.environ["CHECKOUTS"], str(session.id))
    if not folder.exists():
        draft = folder.with_name(f".{uuid.uuid4().hex}")  # so that a crash leaves no half of a clone in its place
        subprocess.run(["git", "clone", "-q", "--template=", os.environ["ORIGIN"], draft], check=True)
        draft.rename(folder)
    return folder


# Each deploy adds an agent and a tool: agent_1 and tool_1, and so on.
deploys = range(1, int(os.environ.get("DEPLOYS", 0)) + 1)
added_tools = [tool(name=f"tool_{number}", needs_approval=True)(refund.function) for number in deploys]

provider = Provider(base_url=os.environ.get("MODEL_URL", ""), api_key=os.environ["API_KEY"])
helper = Agent(
    "helper", model="scripted", provider=provider, tools=[refund, charge, question, enquire], serve_remote=True
)
ask = RemoteAgent("ask", description="-", url=f"{os.environ['PEER_URL']}/agents/helper", token=os.environ["API_TOKEN"])
by_a2a = [replace(ask, name="a2a", protocol="a2a", url=url) for url in os.environ.get("A2A_URL", "").split()]
hooks = {"on_finished": hook, "on_waiting": hook} if os.environ.get("HOOKS") else {}
scout = Agent("scout", description="-", model="scripted", provider=provider, tools=[refund, nap], **hooks)
tools = [look, charge, refund, build, ask, question, nap, await_event, scout, hang, hang_in_thread]
tools += [count_users, *by_a2a, *added_tools]
coding = {"model": "scripted", "provider": provider, "builtin_tools": ["bash"], **hooks}
worker = Agent("worker", tools=tools, sandbox=False, **coding)  # its commands note their starts outside their folder
globals().update({f"agent_{number}": replace(worker, name=f"agent_{number}") for number in deploys})

if address := os.environ.get("WATCHED_ADDRESS"):
    prod = CopilotServer("prod", address=address, token=os.environ["WATCHED_TOKEN"], steer=True, tools=[charge, refund])

if os.environ.get("ORIGIN"):
    in_own_folder = Agent("in_own_folder", **coding)
    in_checkout = Agent("in_checkout", working_folder=checkout_of, **coding)

if os.environ.get("CHAT"):
    chat = replace(worker, name="chat", tools=[*tools, ask_user, close_ticket], serve_chat=True, chat_tools=True)
