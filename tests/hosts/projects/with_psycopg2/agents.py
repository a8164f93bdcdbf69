from django.db import connection

from sessions_app.agents import Agent, tool
from tests.hosts.projects.common import SCRIPTED
from tests.support.deployed_agents import build


@tool
def find_user(names: list[str]) -> str:
    with connection.cursor() as cursor:
        cursor.execute("SELECT username FROM auth_user WHERE username IN %s", [tuple(names)])  # psycopg 3 refuses it
        return cursor.fetchone()[0]


worker = Agent("worker", tools=[find_user, build], **SCRIPTED)
