import os
from datetime import timedelta

from sessions_app.agents import Agent, CopilotServer, Provider, Sandbox, Sleep, tool


@tool
def lookup(key: str) -> str:
    """Look something up."""
    return f"found {key}"


@tool(deferred=True)
def build(key: str) -> None:
    """Start a build, and wait for it."""


@tool
def nap(key: str) -> Sleep:
    """Sleep for a day."""
    return Sleep(timedelta(days=1))


def checkout_of(session):
    return session.metadata["folder"]


provider = Provider(base_url=os.environ.get("MODEL_URL", ""))
bench = Agent(
    "bench", model="scripted", instructions="Use the tools.", provider=provider, tools=[lookup, build], serve_chat=True
)
sleeper = Agent("sleeper", model="scripted", provider=provider, tools=[nap])
limited = Agent("limited", model="limited", provider=provider, tools=[lookup])

CODING = {"model": "scripted", "provider": provider, "builtin_tools": ["bash", "edit", "view"]}
CODING |= {"approval_rule": lambda request: True}
coder = Agent("coder", working_folder=checkout_of, **CODING)
unconfined = Agent("unconfined", working_folder=checkout_of, sandbox=False, **CODING)
copier = Agent("copier", sandbox=Sandbox(read=[os.environ.get("CHECKOUTS", "/usr")]), **CODING)

if address := os.environ.get("WATCHED_ADDRESS"):
    prod = CopilotServer("prod", address=address, token=os.environ["WATCHED_TOKEN"])
