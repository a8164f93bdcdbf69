from datetime import timedelta

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.messages import get_messages
from django.test import Client

from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.models import Call, OutboundCallback, Session, Turn
from tests.support.rows import parked_call, user_with, viewer
from tests.support.scenes import one_of_everything
from tests.support.shop import past

pytestmark = pytest.mark.no_runtime

FIELDS = {"reason": "No.", "failed": "0", "output": '{"a": 1}', "by": "24", "prompt": "One.\r\nTwo.", "agent": "shop"}


@pytest.fixture
def targets(layover, shop):
    layover.use(shop.agent)
    one_of_everything()
    failed = Turn.objects.create(
        session=Session.objects.create(agent="shop"), number=1, state="failed", ended_at=past()
    )
    approval, unknown, session = (
        Call.objects.get(kind="permission"),
        Call.objects.get(kind="tool"),
        Call.objects.first().session,
    )
    held_up = Turn.objects.create(
        session=Session.objects.create(agent="shop", outage_since=past()), number=1, state="running"
    )
    callback = OutboundCallback.objects.get()
    rows = [approval, approval, unknown, unknown, unknown, failed, held_up, session, session, callback]
    return dict(zip(ACTIONS, rows, strict=True))


def everything():
    return [list(model.objects.values()) for model in apps.get_app_config("sessions_app").get_models()]


def said(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


def act(client, name, *rows):
    return client.post(ACTIONS[name].url([row.pk for row in rows], "/admin/"), FIELDS)


EFFECTS = {
    "approve": lambda call: call.terminal_event.outcome == "approved" and call.terminal_event.actor.startswith("user-"),
    "deny": lambda call: call.terminal_event.output == "No.",
    "resolve": lambda call: (call.terminal_event.ok, call.terminal_event.output) == (True, {"a": 1}),
    "retry-call": lambda call: call.state == "pending" and call.due_at,
    "extend": lambda call: call.deadline - call.created_at > timedelta(days=2.9),
    "retry-turn": lambda turn: turn.state == "queued",
    "try-now": lambda turn: turn.session.due_at,
    "prompt": lambda session: session.turns.last().prompt == "One.\nTwo.",
    "cancel": lambda session: session.turns.last().state == "cancelled",
    "resend": lambda callback: callback.state == "sending",
}


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_needs_a_post_a_csrf_token_and_its_own_permission(targets, client, name):
    action, row, before = ACTIONS[name], targets[name], everything()
    operator, forger = user_with(action.permission), Client(enforce_csrf_checks=True)

    assert "/login/" in act(client, name, row).url
    for user in (viewer(), user_with(*{other.permission for other in ACTIONS.values()} - {action.permission})):
        client.force_login(user)
        assert act(client, name, row).status_code == 403
    forger.force_login(operator)
    assert act(forger, name, row).status_code == 403
    client.force_login(operator)
    assert action.warning in client.get(action.url([row.pk], "/admin/")).text
    assert everything() == before

    response = act(client, name, row)

    assert EFFECTS[name](type(row).objects.get(pk=row.pk))
    assert (response.url, said(response)) == ("/admin/", [f"{action.done} {row}."])
    assert list(LogEntry.objects.values_list("user", "change_message")) == [(operator.pk, f"{action.done} {row}.")]


def test_the_admins_own_add_change_and_delete_change_nothing(targets, client, admin_client):
    client.force_login(viewer())
    before, session = everything(), targets["cancel"].pk

    assert client.post("/admin/sessions_app/session/add/", FIELDS).status_code == 403
    for page in (f"session/{session}/change/", f"session/{session}/delete/", "runtime/add/", "pendingcall/add/"):
        admin_client.post(f"/admin/sessions_app/{page}", {"agent": "other", "post": "yes"})
    admin_client.post(
        "/admin/sessions_app/session/", {"action": "delete_selected", "_selected_action": session, "post": "yes"}
    )

    assert everything() == before


def test_a_double_click_starts_one_session(layover, shop, admin_client):
    layover.use(shop.agent)

    urls = {
        admin_client.post("/admin/sessions_app/session/add/", {**FIELDS, "idempotency_key": "k"}).url for _ in range(2)
    }

    assert urls == {f"/admin/sessions_app/session/{Session.objects.get().pk}/change/"}


@pytest.mark.parametrize(("first", "outcome"), [("approve", "approved by admin"), ("cancel", "cancelled")])
def test_a_second_click_gets_a_plain_message(layover, admin_client, first, outcome):
    approval = parked_call("permission", "refund")
    act(admin_client, "approve", approval) if first == "approve" else engine.cancel(approval.session)

    response = act(admin_client, "approve", approval)

    assert said(response)[-1] == f"Nothing was changed: this call of refund has already ended ({outcome})."
    assert Call.objects.filter(kind="tool").count() == (first == "approve")


def test_a_bulk_approval_shows_the_arguments_first_and_skips_what_it_cannot_do(layover, admin_client):
    rows = [parked_call("permission", arguments={"cents": 17}), parked_call("permission"), parked_call()]
    chosen = {"action": "approve", "_selected_action": [row.pk for row in rows]}

    confirmation = admin_client.post("/admin/sessions_app/pendingcall/", chosen).url
    assert "&quot;cents&quot;: 17" in admin_client.get(confirmation).text
    assert Call.objects.open().count() == 3
    response = admin_client.post(confirmation)

    assert Call.objects.filter(kind="permission").open().count() == 0
    assert "does not wait for an approval" in said(response)[0]


@pytest.mark.parametrize("back", ["https://elsewhere.example/", "//elsewhere.example/", "admin:index"])
def test_an_action_leads_back_only_to_this_site(layover, admin_client, back):
    assert admin_client.post(ACTIONS["approve"].url([parked_call("permission").pk], back)).url == "/admin/sessions_app/"
