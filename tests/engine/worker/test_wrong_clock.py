"""A process's own clock is wrong, or steps. Only the database's clock decides."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.agents import ask_user
from sessions_app.declarations import registry
from sessions_app.engine.calls import mcp_listings
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.requirements import live_workers
from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.heartbeat import Heartbeat
from sessions_app.features.remote.reports import open_question
from sessions_app.models import Call, MCPListing, Session
from sessions_app.models.work import database_now
from sessions_app.origins.watched.models import WatchedServer
from tests.support.rows import ended_turn, fresh, timer, worker
from tests.support.shop import agent_with, past, sub_agent

pytestmark = pytest.mark.both_databases


@pytest.fixture
def step_clock(monkeypatch):
    true_now = timezone.now
    return lambda **offset: monkeypatch.setattr(timezone, "now", lambda: true_now() + timedelta(**offset))


@pytest.mark.parametrize(("before", "during"), [(0, 2), (-2, 0)])
def test_an_outage_lasts_as_long_as_the_database_says(layover, shop, step_clock, before, during):
    step_clock(hours=before)
    turn = layover.run(shop.agent, in_order(Fail(503), Fail(503), "Back."))
    step_clock(hours=during)

    for _ in range(2):
        Session.objects.update(due_at=Now(), woken_at=None)
        layover.sweep()
        turn = layover.resume(turn)

    assert (turn.output, turn.error) == ("Back.", "")


@pytest.mark.no_runtime
def test_undeclared_work_is_not_given_up_early(layover, shop, step_clock):
    with registry.registered(shop.agent):
        session = engine.start_session("shop", "Hi.")
    lacking = Worker()
    step_clock(hours=2)

    lacking.perform("layover.advance", str(session.id))

    assert session.turns.get().state == "queued"


@pytest.mark.parametrize("hours", [-30, 30])
def test_workers_whose_clocks_differ_find_each_other_alive_and_a_silent_one_dead(db, step_clock, hours):
    worker("silent", alive_at=timezone.now() - timedelta(minutes=5))
    Heartbeat(lambda: "right").beat()

    step_clock(hours=hours)
    Heartbeat(lambda: "wrong").beat()
    seen_by_wrong = {each.name for each in live_workers()}
    step_clock(hours=0)

    assert seen_by_wrong == {each.name for each in live_workers()} == {"right", "wrong"}


def test_prune_deletes_nothing_early(db, step_clock):
    ended_turn()
    step_clock(days=2)

    call_command("prune", days=1, stdout=StringIO())

    assert Session.objects.exists()


def test_a_watched_server_that_was_just_heard_is_not_lost(db, step_clock):
    server = WatchedServer(heard_at=timezone.now())
    step_clock(days=2)

    assert not server.is_lost


def test_an_old_list_of_mcp_tools_is_asked_for_again(db, step_clock):
    listing = MCPListing(asked_at=timezone.now() - timedelta(hours=1))
    step_clock(hours=-2)

    assert mcp_listings._is_old(listing)


@pytest.mark.no_runtime
def test_a_model_that_wakes_is_told_the_true_time(layover, step_clock):
    slept = timer(past())
    layover.sweep()
    step_clock(days=-800)

    assert f", {database_now().year}-" in kind_of(slept).result(fresh(slept)).text


def test_a_childs_question_reaches_the_caller_though_a_worker_whose_clock_is_ahead_began_the_turn(layover, shop):
    agent = agent_with(*shop.agent.tools, sub_agent("scout", ask_user))
    asks = layover.model.script(call("ask_user", question="Which?"))
    turn = layover.run(agent, call("refund", cents=1), call("scout", message=asks))
    turn.session.turns.update(started_at=timezone.now() + timedelta(hours=2))

    engine.approve(turn.calls.get())

    assert open_question(layover.resume(turn)) == Call.objects.get(kind="question")


@pytest.mark.no_runtime
def test_the_metrics_raise_no_false_alarm(api, step_clock):
    Session.objects.create(agent="shop", due_at=Now())
    step_clock(days=2)

    (line,) = (each for each in api.get("/metrics").text.splitlines() if each.startswith("layover_oldest_due_seconds"))

    assert float(line.split()[1]) < 24 * 3600
