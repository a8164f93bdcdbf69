import time

from django_tenants.utils import schema_context

from sessions_app.agents import Agent, tool
from tests.hosts.projects.common import SCRIPTED

from .models import Account


@tool
def read_twice(tenant: str) -> str:
    with schema_context(tenant):
        first = Account.objects.get()
        time.sleep(0.3)  # as for a request to another service, while other tenants' handlers run
        return f"{first.holder} {Account.objects.get().holder}"


worker = Agent("worker", tools=[read_twice], **SCRIPTED)
