import time

from django.contrib.auth.models import User

from sessions_app.agents import Agent, tool
from tests.hosts.projects.common import SCRIPTED, record


@tool
def query_then_wait(number: int) -> str:
    try:
        name = User.objects.get().username
        time.sleep(1)  # as for a request to another service
        return f"{name} {number}"
    finally:
        record("ended")


worker = Agent("worker", tools=[query_then_wait], **SCRIPTED)
