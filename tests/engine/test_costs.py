"""Round trips to the database are most of Layover's own cost, so their number is pinned. BEGIN and COMMIT count."""

from dataclasses import replace

import pytest
from django.db import connection

from sdk_bridge.testing import Slow, call
from sessions_app import engine
from sessions_app.origins.copilot.origin import Runtimes
from tests.support.shop import post, unload

pytestmark = pytest.mark.both_databases


@pytest.fixture
def shop(shop):
    """Without its built-in tools, and so with no folder."""
    shop.agent = replace(shop.agent, builtin_tools=[])
    return shop


@pytest.fixture
def trips(django_assert_num_queries, monkeypatch):
    """On a slow machine, events would also be stored on the way, and a turn asked after."""
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.FLUSH_SECONDS", 60)
    monkeypatch.setattr(Runtimes, "check_running_work", lambda self: None)
    return lambda **by_vendor: django_assert_num_queries(by_vendor[connection.vendor])


def test_a_callback_is_one_read_and_one_write(layover, shop, client, trips):
    job = layover.run(shop.agent, call("build")).calls.get()

    with trips(postgresql=2, sqlite=8):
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

    with trips(postgresql=count, sqlite=count + 1):
        layover.work()

    assert layover.resume(turn).state == "completed"


@pytest.mark.parametrize("model_seconds", [0, 1.2])
def test_a_turn_with_one_tool_call_takes_as_many_however_slow_the_model_is(layover, shop, trips, model_seconds):
    layover.run(shop.agent, "The runtime has started.")
    session = engine.start_session("shop", layover.model.script(Slow(model_seconds, call("look", value="a"))))

    with trips(postgresql=42, sqlite=49):
        layover.work()

    assert session.state == "completed"


def test_a_folder_adds_two_reads_to_a_step_that_changes_no_file(layover, shop, client, trips):
    turn = layover.run(replace(shop.agent, builtin_tools=["edit"]), call("build"))
    post(client, turn.calls.get(), output="built")

    with trips(postgresql=22, sqlite=23):
        layover.work()

    assert layover.resume(turn).state == "completed"


def test_reading_a_session(layover, shop, api, trips):
    turn = layover.run(layover.run(shop.agent, call("look", value="a")).session, call("build"))

    with trips(postgresql=7, sqlite=7):
        assert len(api.get(f"/api/v1/sessions/{turn.session_id}").json()["turns"]) == 2
