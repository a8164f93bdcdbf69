"""Users' code that does not return."""

import asyncio
import threading
from datetime import timedelta
from typing import Annotated

import pytest
from django.db import connection
from pydantic import AfterValidator

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Provider, tool
from sessions_app.declarations import registry
from sessions_app.models import Call, HungHandler, Session
from tests.support.races import in_thread
from tests.support.rows import fresh
from tests.support.shop import agent_with, deliver, expire, parked_on
from tests.support.waiting import eventually

pytestmark = [pytest.mark.timeout(60), pytest.mark.both_databases]

ENDINGS = {"timed out": expire, "cancelled": lambda call: engine.cancel(call.session_id)}


@pytest.fixture
def release(layover):
    """What the test's code hangs on."""
    yield (release := threading.Event())
    release.set()
    eventually(lambda: not {"layover-hung", "layover-user-code"} & {each.name for each in threading.enumerate()})


def work_and(layover, started, act):
    """Runs the one due call. Once its handler has started, another thread acts on it."""
    acting = in_thread(lambda: started.wait(30) and act(Call.objects.get()))
    layover.sweep()
    layover.work()
    acting.result()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_hung_handler_gives_its_place_back_and_is_named_until_it_returns(layover, release, api, admin_client, ending):
    @tool
    def stall() -> int:
        started.set()
        release.wait()
        return Session.objects.count()

    started = threading.Event()
    hung = parked_on(layover, agent_with(stall), call("stall")).calls.get()

    work_and(layover, started, ENDINGS[ending])
    layover.sweep()

    assert fresh(hung).status == ending
    eventually(HungHandler.objects.exists)
    assert 'layover_hung_handlers{agent="shop",tool="stall"} 1.0' in api.get("/metrics").text
    assert "of shop had a call of stall whose handler still runs" in admin_client.get("/admin/sessions_app/").text
    release.set()
    eventually(lambda: not HungHandler.objects.exists())
    assert fresh(hung).kept_result == {"ok": True, "output": 1}


def test_a_tool_that_hangs_too_often_is_left_to_other_workers_and_its_neighbours_are_not(
    layover, shop, release, monkeypatch
):
    monkeypatch.setattr("sessions_app.engine.jobs.base.MOST_HUNG", 1)
    agent = agent_with(tool(name="stall", deadline=timedelta(seconds=1))(lambda: release.wait()), *shop.agent.tools)
    layover.run(agent, call("stall"))
    eventually(HungHandler.objects.exists)

    turn = layover.run(agent, [call("stall"), call("charge", value="a")])

    assert dict(turn.calls.values_list("name", "attempts")) == {"stall": 0, "charge": 1}


@pytest.mark.postgres
def test_a_rule_that_hangs_keeps_no_idle_connection(layover, shop, release, configure):
    def rule(request):
        connection.ensure_connection()
        backends.append(connection.connection.info.backend_pid)
        release.wait()

    backends = []
    configure(RULE_SECONDS=0.5)
    layover.run(agent_with(*shop.agent.tools, approval_rule=rule), call("refund", cents=1))

    with connection.cursor() as cursor:
        eventually(lambda: not cursor.execute("SELECT FROM pg_stat_activity WHERE pid = %s", backends).rowcount, 10)


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_async_handler_is_cancelled(layover, ending, caplog):
    @tool
    async def stall() -> None:
        try:
            started.set()
            await asyncio.sleep(600)
        finally:
            cleaned_up.append(True)

    started, cleaned_up = threading.Event(), []
    hung = parked_on(layover, agent_with(stall), call("stall")).calls.get()

    work_and(layover, started, ENDINGS[ending])
    layover.sweep()

    assert (cleaned_up, fresh(hung).status, fresh(hung).kept_result, caplog.text) == ([True], ending, None, "")


@pytest.mark.parametrize("act", ["extend", "call back"])
def test_an_async_handler_whose_time_is_not_up_goes_on(layover, act):
    @tool(deferred=True, deadline=timedelta(seconds=2 if act == "extend" else 600))
    async def start_job() -> None:
        started.set()
        await asyncio.sleep(3.5)
        finished.append(True)

    started, finished = threading.Event(), []
    parked_on(layover, agent_with(start_job), call("start_job"))

    work_and(layover, started, lambda job: engine.extend(job, timedelta(1)) if act == "extend" else deliver(job, "ok"))

    assert finished == [True]


def test_a_stopping_worker_waits_only_so_long_for_a_handler(layover, release, stopping, configure):
    @tool
    def stall() -> None:
        started.set()
        release.wait()

    started = threading.Event()
    configure(SHUTDOWN_SECONDS=0.5)
    hung = parked_on(layover, agent_with(stall), call("stall")).calls.get()

    work_and(layover, started, lambda _: stopping.set())

    assert fresh(hung).state == "running"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_rule_that_hangs_leaves_the_decision_to_a_person(layover, shop, release, configure, caplog, is_async):
    configure(RULE_SECONDS=0.5)
    agent = agent_with(*shop.agent.tools, approval_rule=lambda _: asyncio.sleep(600) if is_async else release.wait())

    turn = layover.run(agent, call("refund", cents=1))

    assert (turn.state, turn.calls.awaiting_approval().count(), "(RULE_SECONDS)" in caplog.text) == ("parked", 1, True)


def test_a_stopping_worker_waits_for_one_ruling_at_most(layover, shop, stopping):
    asked = []
    agent = agent_with(*shop.agent.tools, approval_rule=lambda request: asked.append(stopping.set()))

    turn = layover.run(agent, [call("refund", cents=cents) for cents in (1, 2, 3)])

    assert (len(asked), turn.calls.count(), Session.objects.due().count()) == (1, 0, 1)


def test_a_validator_that_hangs_fails_its_call(layover, release, configure):
    @tool
    def check(value: Annotated[str, AfterValidator(lambda value: release.wait())]) -> None: ...

    configure(RULE_SECONDS=0.5)

    assert layover.run(agent_with(check), call("check", value="a")).state == "completed"
    assert "It gave no answer in" in layover.model.requests[-1].results[0]


def test_a_key_function_that_hangs_is_waited_out_like_an_outage(layover, release, configure):
    configure(RULE_SECONDS=0.5)
    agent = agent_with(provider=Provider(base_url=layover.model.url, api_key=release.wait))

    with registry.registered(agent):
        session = layover.resume(engine.start_session(agent, "Hi.").turns.get()).session

    assert (bool(session.outage_since), "RULE_SECONDS" in session.last_error) == (True, True)
