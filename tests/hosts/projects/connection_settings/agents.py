"""Each kind of users' code records the value of `app.tenant` that it finds, and then sets that to its own name."""

import asyncio
import threading

from asgiref.sync import sync_to_async
from celery import shared_task
from django.contrib.auth.models import User
from django.db import connection
from django.db.models import Func, TextField, Value
from django.dispatch import receiver

from sessions_app.agents import Agent, tool
from sessions_app.signals import turn_finished
from tests.hosts.projects.common import SCRIPTED, record

both_handlers = threading.Barrier(2, timeout=20)


def select(function, *arguments):
    """Call one of PostgreSQL's functions through the ORM."""
    result = Func(*map(Value, arguments), function=function, output_field=TextField())
    return User.objects.values_list(result, flat=True).get()


def current_tenant():
    return select("current_setting", "app.tenant", True)


def read_then_set(name, way):
    record("read", reader=name, found=current_tenant())
    if way == "set_config":
        select("set_config", "app.tenant", name, False)
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"SET app.tenant = '{name}'")


@tool(needs_approval=True)
def handler(way: str) -> str:
    read_then_set("handler", way)
    both_handlers.wait()
    return f"It is {current_tenant()}."


@tool(needs_approval=True)
async def async_handler(way: str) -> str:
    await sync_to_async(read_then_set)("async handler", way)
    await asyncio.to_thread(both_handlers.wait)
    return f"It is {await sync_to_async(current_tenant)()}."


def rule(request):
    read_then_set("rule", request.arguments["way"])
    return True


def configure(agent, session):
    read_then_set("configure", session.metadata["way"])
    return agent


def hook(turn):
    read_then_set("hook", turn.session.metadata["way"])
    record("ended")


@receiver(turn_finished)
def on_turn_finished(turn, **kwargs):
    read_then_set("receiver", turn.session.metadata["way"])
    record("ended")


@shared_task(name="host.read")
def hosts_task():
    record("read", reader="host's task", found=current_tenant())
    record("ended")


worker = Agent(
    "worker", tools=[handler, async_handler], approval_rule=rule, configure=configure, on_finished=hook, **SCRIPTED
)
