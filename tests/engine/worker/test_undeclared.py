"""Old and new code side by side: a worker leaves the work that it lacks the agent or the tool for."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.testing import call, in_order
from sessions_app import engine, models
from sessions_app.agents import Agent, RemoteAgent, tool
from sessions_app.declarations import registry
from sessions_app.engine.jobs.base import TASKS
from sessions_app.engine.requirements import declared_here
from sessions_app.engine.worker import Worker
from sessions_app.models import Call, Delegation, Session
from tests.support.rows import fresh
from tests.support.shop import agent_with, parked_on, skip_back_off

LONG_AGO = timezone.now() - timedelta(hours=2)


def announce(name, *agents):
    """A worker with these agents is alive."""
    with registry.registered(*agents):
        worker = Worker(name)
        worker.heartbeat.tasks = list(TASKS)
        worker.heartbeat.beat()


@pytest.fixture
def started_long_ago(layover, monkeypatch):
    monkeypatch.setattr(layover.worker.heartbeat, "started_at", LONG_AGO)


@pytest.fixture
def session(layover, shop):
    """Of an agent that this process lacks."""
    with registry.registered(shop.agent):
        return engine.start_session("shop", layover.model.script("Hello."))


def test_a_session_waits_for_a_worker_that_has_its_agent(layover, shop, session, admin_client):
    announce("old")
    layover.work()

    assert (session.turns.get().state, fresh(session).attempts, Session.objects.due().count()) == ("queued", 0, 1)
    for page in ("", f"session/{session.pk}/change/"):
        assert "No live worker declares the agent shop." in admin_client.get(f"/admin/sessions_app/{page}").text

    announce("new", layover.use(shop.agent))
    assert "No live worker" not in admin_client.get("/admin/sessions_app/").text
    layover.sweep()
    assert layover.resume(session.turns.get()).output == "Hello."


@pytest.mark.no_runtime
def test_a_wake_up_is_passed_on_while_a_live_worker_has_the_agent(layover, shop, session):
    announce("new", shop.agent)
    Session.objects.update(due_at=Now(), woken_at=Now())

    layover.worker.perform(*(wake_up := layover.wake_ups.pop()))

    assert (list(layover.wake_ups), fresh(session).woken_at) == ([wake_up], None)


@pytest.mark.no_runtime
def test_it_fails_when_no_worker_has_had_the_agent_for_the_stated_time(layover, session, started_long_ago):
    Session.objects.update(due_at=LONG_AGO)

    error = layover.resume(session.turns.get()).error

    assert error == "No worker has declared the agent shop for 1 h (UNDECLARED_SECONDS). Restore it, then retry."


@pytest.mark.no_runtime
@pytest.mark.parametrize("because", ["this worker has just started", "the other has just stopped"])
def test_old_work_does_not_fail_in_a_restart(request, layover, shop, session, because):
    Session.objects.update(due_at=LONG_AGO)
    if because == "the other has just stopped":
        request.getfixturevalue("started_long_ago")
        announce("new", shop.agent)
        models.Worker.objects.update(stopped=True)

    assert layover.resume(session.turns.get()).state == "queued"


@pytest.mark.parametrize("old_tools", ["none", "a deferred one of that name"])
def test_an_approved_call_waits_for_a_worker_that_has_its_tool(layover, shop, admin_client, old_tools):
    turn = layover.run(shop.agent, call("refund", cents=1))
    old = agent_with() if old_tools == "none" else agent_with(tool(name="refund", deferred=True)(lambda: None))
    announce("old", old)

    with registry.registered(old):
        engine.approve(turn.calls.get())
        layover.work()
    assert (turn.calls.last().state, turn.calls.last().attempts) == ("pending", 0)
    for page in ("", f"session/{turn.session_id}/change/"):
        assert "declares the tool refund of the agent shop." in admin_client.get(f"/admin/sessions_app/{page}").text

    layover.sweep()
    assert (layover.resume(turn).state, shop.ran) == ("completed", [1])


def test_a_call_fails_when_no_worker_has_had_its_tool_for_the_stated_time(layover, shop, started_long_ago):
    turn = parked_on(layover, shop.agent, call("charge", value="a"))
    layover.use(agent_with())
    Call.objects.update(due_at=LONG_AGO)
    layover.sweep()

    assert layover.resume(turn).state == "completed"
    assert "It did not run. No worker has declared the tool charge" in layover.model.requests[-1].results[0]


def test_a_remote_call_waits_for_a_worker_that_has_its_remote_agent(layover):
    scout = RemoteAgent("scout", description="-", url="http://127.0.0.1:0")
    turn = parked_on(layover, agent_with(scout), call("scout", message="Hi."))
    layover.use(agent_with())
    layover.sweep()

    assert (layover.resume(turn).calls.get().state, Delegation.objects.due().get().attempts) == ("pending", 0)


def test_arguments_for_a_newer_version_of_a_tool_wait_for_its_worker(layover, shop):
    @tool
    def charge(cents: int) -> str:
        return "The old one ran."

    turn = parked_on(layover, shop.agent, call("charge", value="a"))
    announce("new", shop.agent)
    with registry.registered(agent_with(charge)):
        layover.sweep()
        layover.work()
        skip_back_off(layover)
        layover.work()
    assert (turn.calls.get().snoozes, Call.objects.due().count()) == (1, 1)
    layover.sweep()

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["<a>"])


def test_a_step_that_calls_a_tool_of_other_workers_is_left_to_them(layover, shop):
    announce("new", shop.agent)
    turn = layover.run(agent_with(), call("charge", value="a"))
    assert (turn.state, "only other workers declare" in turn.session.last_error) == ("running", True)

    layover.use(shop.agent)
    skip_back_off(layover)

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["<a>"])


def test_old_workers_do_not_take_such_a_step_again(layover, shop):
    announce("new", shop.agent)
    turn = layover.run(agent_with(), call("charge", value="a"))

    skip_back_off(layover)
    layover.work()

    assert (len(layover.model.requests), fresh(turn.session).attempts, Session.objects.due().count()) == (1, 1, 1)
    layover.use(shop.agent)
    layover.sweep()
    assert (layover.resume(turn).state, fresh(turn.session).unfit_version) == ("completed", "")


def test_such_a_step_goes_on_at_once_when_only_old_workers_are_left(layover, shop):
    announce("old", agent_with())
    announce("new", shop.agent)
    turn = layover.run(agent_with(), call("charge", value="a"), "So be it.")

    models.Worker.objects.filter(name="new").update(stopped=True)
    skip_back_off(layover)

    assert (layover.resume(turn).output, shop.ran) == ("So be it.", [])


def test_on_its_last_attempt_the_model_is_told_that_there_is_no_such_tool(layover, shop, configure):
    announce("new", shop.agent)
    configure(MAX_ATTEMPTS=1)

    assert layover.run(agent_with(), call("charge", value="a"), in_order("So be it.")).output == "So be it."


def test_an_agent_that_cannot_be_described_harms_no_other(layover, shop, configure):
    configure(MAX_ATTEMPTS=1)
    broken = layover.use(Agent("broken", model="-", tools=[tool(name="spread")(lambda *values: None)]))

    assert "`values` is a variadic" in layover.resume(engine.start_session(broken, "Hi.").turns.get()).error
    assert layover.run(shop.agent, call("charge", value="a")).state == "completed"
    assert list(declared_here()) == ["shop"]
