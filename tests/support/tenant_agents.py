"""An agent whose tenants are in a file, outside Layover's database."""

import json
import os
from dataclasses import replace
from pathlib import Path

from sessions_app.agents import Agent, MCPServer, Provider, tool

from . import deployed_agents


def tenant(slug):
    return json.loads(Path(os.environ["TENANTS"]).read_text())[slug]


@tool(needs_approval=True)
def show_key(slug: str) -> str:
    raise ValueError(tenant(slug)["key"])


def for_tenant(agent, session):
    ours = tenant(session.metadata["tenant"])
    tools = [
        *(getattr(deployed_agents, name) for name in ours["tools"]),
        *(MCPServer(**each) for each in ours["servers"]),
    ]
    provider = Provider(base_url=os.environ["MODEL_URL"], api_key=ours["key"])
    return replace(agent, instructions=ours["prompt"], provider=provider, tools=[*agent.tools, *tools])


support = Agent("support", model="scripted", tools=[show_key], configure=for_tenant)
