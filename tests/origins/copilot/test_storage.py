"""How much a turn stores."""

import random
import string
from itertools import pairwise

import pytest
from django.apps import apps
from django.db import connection

from sdk_bridge.testing import call
from sessions_app.agents import tool
from tests.support.events import raw_events
from tests.support.shop import agent_with, unload

pytestmark = pytest.mark.postgres


def stored_bytes():
    """Of all of Layover's rows as PostgreSQL has them, before it compresses any."""
    tables = {model._meta.db_table for model in apps.get_app_config("sessions_app").get_models()}
    with connection.cursor() as cursor:
        sums = (f"SELECT sum(pg_column_size(t.*)) FROM {table} t" for table in tables)
        return sum(cursor.execute(each).fetchone()[0] or 0 for each in sums)


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_later_turn_does_not_store_the_instructions_and_the_tools_again(layover, is_restored):
    def look(value: str) -> str:
        return "Found."

    def prose(length):
        return "".join(letters.choices(string.ascii_lowercase + " ", k=length))

    letters = random.Random(1)
    tools = [tool(look, name=f"look_{number}", description=prose(300)) for number in range(40)]
    session = agent = agent_with(*tools, instructions=prose(20_000))
    sizes = []
    for _ in range(4):
        session = (turn := layover.run(session, call("look_1", value="a"), "Done.")).session
        sizes.append(stored_bytes())
        if is_restored:
            unload(layover)

    assert sizes[0] < 30_000 and max(after - before for before, after in pairwise(sizes)) <= 10_000
    assert all(agent.instructions in event.data["content"] for event in raw_events(turn.session, "system.message"))
