from sessions_app.agents import Agent
from tests.hosts.projects.common import SCRIPTED
from tests.support.deployed_agents import build

worker = Agent("worker", tools=[build], **SCRIPTED)
