"""Round trips to the database are most of Layover's own cost, so their number is pinned. BEGIN and COMMIT count."""

import pytest
from django.db import connection

from sdk_bridge.testing import call
from tests.support.shop import post, unload


@pytest.fixture
def trips(django_assert_num_queries):
    return lambda **by_vendor: django_assert_num_queries(by_vendor[connection.vendor])


def test_a_callback_is_one_read_and_one_write(layover, shop, client, trips):
    job = layover.run(shop.agent, call("build")).calls.get()

    with trips(postgresql=2, sqlite=7):
        assert post(client, job, output="built").json()["verdict"] == "accepted"


@pytest.mark.parametrize(("restored", "count"), [(False, 20), (True, 21)])
@pytest.mark.parametrize("earlier_turns", [0, 3])
def test_a_step_takes_as_many_however_long_the_session_is(layover, shop, client, trips, earlier_turns, restored, count):
    session = shop.agent
    for _ in range(earlier_turns):
        session = layover.run(session, call("look", value="a")).session
    turn = layover.run(session, call("build"))
    post(client, turn.calls.get(), output="built")
    if restored:
        unload(layover)

    with trips(postgresql=count + 2, sqlite=count):  # each transaction sets its time limits
        layover.work()

    assert layover.resume(turn).state == "completed"
