from celery.signals import task_postrun

from sessions_app.agents import Agent
from tests.hosts.projects.common import SCRIPTED, record
from tests.support.deployed_agents import build, charge, refund


@task_postrun.connect
def record_task(task_id, **kwargs):
    record("task", id=task_id)


worker = Agent("worker", tools=[charge, refund, build], **SCRIPTED)
