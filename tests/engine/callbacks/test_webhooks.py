"""A deferred tool's `is_result`."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Refuse, ToolContext, tool
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.callbacks import webhooks
from sessions_app.models import Hook
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with

no_runtime = pytest.mark.no_runtime


def has_ended(body):
    return body["status"] in ("delivered", "failed")


async def has_ended_async(body):
    return body.pop("status") == "delivered"


def send_text(is_result=has_ended, **options):
    @tool(deferred=True, is_result=is_result, **options)
    def send_text(ctx: ToolContext) -> None: ...

    return send_text


@pytest.fixture
def job(layover):
    layover.use(agent_with(send_text()))
    return parked_call(name="send_text")


@pytest.fixture
def post(client):
    def post(job, status, route="/result", **more):
        response = client.post(job.callback_url + route, {"status": status, **more}, "application/json")
        return response.json().get("verdict", response.status_code)

    return post


def verdicts(job):
    return [each.verdict for each in job.deliveries.all()]


@pytest.mark.parametrize("is_result", [has_ended, has_ended_async])
@pytest.mark.parametrize("needs_approval", [False, True])
def test_only_a_result_ends_the_wait_and_other_bodies_are_progress(
    layover, post, admin_client, is_result, needs_approval
):
    agent = agent_with(send_text(is_result, needs_approval=needs_approval), approval_rule=lambda request: True)
    turn = layover.run(agent, call("send_text"), "It has arrived.")
    job = turn.calls.last()

    assert [post(job, "queued"), post(job, "sent", via="the-carrier")] == ["noted", "noted"]
    assert layover.resume(turn).state == "parked"
    assert "the-carrier" in admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text
    assert [post(job, status) for status in ("delivered", "sent", "delivered")] == ["accepted", "noted", "duplicate"]
    assert (layover.resume(turn).state, layover.model.requests[-1].results) == (
        "completed",
        ['{"status": "delivered"}'],
    )


@no_runtime
def test_a_form_is_judged_as_the_object_that_the_model_would_read(client, job):
    for status in ("sent", "delivered"):
        client.post(f"{job.callback_url}/result", f"status={status}", "application/x-www-form-urlencoded")

    assert (verdicts(job), fresh(job).result.output) == (["noted", "accepted"], {"status": "delivered"})


@no_runtime
@pytest.mark.parametrize("body", ["", "{}"])
def test_an_empty_body_that_it_cannot_read_is_only_noted(client, job, body):
    assert client.post(f"{job.callback_url}/result", body, "application/json").json()["verdict"] == "noted"


@no_runtime
def test_the_route_for_failures_asks_nobody(job, post):
    assert (post(job, "No such number.", "/failure"), fresh(job).result.ok) == ("accepted", False)


@no_runtime
def test_a_body_that_it_cannot_read_is_rejected_and_kept_whole(client, job):
    response = client.post(f"{job.callback_url}/result", {"state": "." * 9000}, "application/json")

    rejected = job.deliveries.get(verdict="rejected")
    assert (response.status_code, "KeyError" in response.text, fresh(job).is_open) == (400, False, True)
    assert ("KeyError: 'status'" in rejected.reason, "." * 9000 in rejected.body) == (True, True)


@no_runtime
@pytest.mark.parametrize("is_refused", [False, True])
def test_a_tool_that_configure_changes_is_asked_and_a_refusal_loses_no_result(layover, job, post, is_refused):
    def configure(agent, session):
        if is_refused:
            raise Refuse
        return replace(agent, tools=[send_text(lambda body: body["status"] == "read")])

    layover.use(agent_with(send_text(), configure=configure))

    assert [post(job, "sent"), post(job, "delivered")] == ["noted", "accepted" if is_refused else "noted"]


@no_runtime
@pytest.mark.both_databases
@pytest.mark.parametrize("older_tools", [[], [send_text(None)]])
def test_what_a_web_process_with_older_code_cannot_judge_is_held_for_a_worker(layover, job, post, older_tools):
    with registry.registered(agent_with(*older_tools)):
        assert [post(job, "sent"), post(job, "delivered", note="\0" + "." * 9000)] == ["held", "held"]
    assert (post(job, "failed"), fresh(job).is_open) == ("held", True)

    while hook := Hook.objects.first():
        layover.worker.perform("layover.run_hook", hook.pk)

    assert fresh(job).result.output == {"status": "delivered", "note": "\0" + "." * 9000}
    assert sorted(verdicts(job)) == ["accepted", "late", "noted"]


def test_a_held_body_is_taken_in_the_end_if_the_tool_has_lost_the_option(layover, post):
    turn = layover.run(agent_with(send_text()), call("send_text"), "Done.")
    layover.use(agent_with(send_text(None)))

    assert (post(turn.calls.get(), "sent"), layover.resume(turn).state) == ("held", "parked")
    layover.pass_time(timedelta(hours=1))

    assert (fresh(turn).state, Hook.objects.count()) == ("completed", 0)


def test_a_request_waits_only_briefly_for_one_that_hangs(layover, post, monkeypatch):
    def is_result(body):
        return goes_on.wait(5)

    goes_on = threading.Event()
    monkeypatch.setattr(webhooks, "WEB_SECONDS", 0.05)
    turn = layover.run(agent_with(send_text(is_result)), call("send_text"), "Done.")

    assert post(turn.calls.get(), "delivered") == "held"
    goes_on.set()

    assert layover.resume(turn).state == "completed"


@no_runtime
def test_only_so_many_are_held_and_none_once_the_call_has_ended(job, post, monkeypatch):
    monkeypatch.setattr(webhooks, "MOST_HELD", 2)
    with registry.registered(agent_with()):
        assert [post(job, "sent") for _ in range(3)] == ["held", "held", 503]
        engine.resolve(job)
        assert post(job, "delivered") == "late"


@no_runtime
@pytest.mark.parametrize(
    ("options", "said"),
    [({"is_result": has_ended}, "no webhook to judge"), ({"is_result": "status", "deferred": True}, "is no function")],
)
def test_one_that_would_never_be_asked_is_a_system_check(layover, options, said):
    layover.use(agent_with(tool(**options)(send_text().function)))

    assert [said in each.msg for each in check_configuration() if each.is_serious()] == [True]
