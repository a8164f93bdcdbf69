import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.test import Client

from sessions_app import engine
from sessions_app.admin import action_views
from sessions_app.admin.actions import ACTIONS
from sessions_app.engine.calls.results import fitted_results
from sessions_app.models import Call, Hook, OutboundAttempt, OutboundCallback, Session, Turn
from tests.support.console import CONSOLE, button, said, submit, words
from tests.support.rows import ended_turn, fresh, outbound, parked_call, user_with, viewer
from tests.support.scenes import one_of_everything
from tests.support.shop import past

pytestmark = pytest.mark.no_runtime

FIELDS = {"reason": "No.", "failed": "0", "output": '{"a": 1}', "by": "24", "prompt": "One.\r\nTwo.", "agent": "shop"}
FIELDS |= {"format": "json", "arguments": '{"cents": 5}', "answer": "1"}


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
        Call.objects.get(kind="tool").session,
    )
    held_up = Turn.objects.create(
        session=Session.objects.create(agent="shop", outage_since=past()), number=1, state="running"
    )
    passed_over = ended_turn("failed")
    Turn.objects.create(session=passed_over.session, number=2, prompt="Next.")
    return {
        **dict.fromkeys(["approve", "deny"], approval),
        **dict.fromkeys(["resolve", "retry-call", "extend"], unknown),
        "change": parked_call("permission", "refund", arguments={"cents": 9}),
        "answer": Call.objects.get(kind="question"),
        "wake": Call.objects.get(kind="timer"),
        **dict.fromkeys(["retry-hook", "skip-hook"], Hook.objects.get()),
        "retry-turn": failed,
        "prompt-again": passed_over,
        "try-now": held_up,
        "prompt": session,
        "cancel": approval.turn,
        "resend": OutboundCallback.objects.get(),
    }


def everything():
    return [list(model.objects.order_by("pk").values()) for model in apps.get_app_config("sessions_app").get_models()]


def act(client, name, *rows):
    return client.post(ACTIONS[name].url(rows, "/admin/"), FIELDS)


EFFECTS = {
    "approve": lambda call: call.terminal_event.outcome == "approved" and call.terminal_event.actor.startswith("user-"),
    "change": lambda call: call.turn.calls.last().arguments == {"cents": 5},
    "prompt-again": lambda turn: turn.session.turns.last().prompt == turn.prompt,
    "deny": lambda call: call.terminal_event.output == "No.",
    "resolve": lambda call: (call.terminal_event.ok, call.terminal_event.output) == (True, {"a": 1}),
    "retry-call": lambda call: call.state == "pending" and call.due_at,
    "extend": lambda call: call.deadline - call.created_at > timedelta(days=2.9),
    "answer": lambda call: call.terminal_event.output == "No",
    "wake": lambda call: call.status == "woke",
    "retry-hook": lambda hook: Hook.objects.due().get() == hook,
    "skip-hook": lambda hook: hook is None,
    "retry-turn": lambda turn: turn.state == "queued",
    "try-now": lambda turn: turn.session.due_at,
    "prompt": lambda session: session.turns.last().prompt == "One.\nTwo.",
    "cancel": lambda turn: turn.state == "cancelled",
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
    assert action.warning in client.get(action.url([row], "/admin/")).text
    assert everything() == before

    response = act(client, name, row)

    assert EFFECTS[name](type(row).objects.filter(pk=row.pk).first())
    (message,) = said(response)
    assert (response.url, message.startswith(f"{action.done} {row}")) == ("/admin/", True)
    assert list(LogEntry.objects.values_list("user", "change_message")) == [(operator.pk, message)]


def test_the_admins_own_add_change_and_delete_change_nothing(targets, client, admin_client):
    client.force_login(viewer())
    before, session = everything(), targets["prompt"].pk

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

    assert said(response)[-1] == f"Nothing was changed for {approval}. It has already ended ({outcome})."
    assert Call.objects.filter(kind="tool").count() == (first == "approve")


@pytest.mark.parametrize("name", [name for name in ACTIONS if name != "try-now"])
def test_a_repeat_changes_nothing(targets, admin_client, name):
    address, fields = ACTIONS[name].url([targets[name]], "/admin/"), {**FIELDS, "idempotency_key": "k"}
    admin_client.post(address, fields)
    after_one = everything()

    refusal = "no longer exists" if name == "skip-hook" else "Nothing was changed for"
    assert refusal in said(admin_client.post(address, fields))[-1]
    assert (everything(), LogEntry.objects.count()) == (after_one, 1)


def test_a_stale_button_says_what_has_happened_meanwhile(layover, admin_client, get):
    job = parked_call()
    page = admin_client.get(button(get("pendingcall/"), "extend", job))
    submit(admin_client, page, by=24)

    assert re.fullmatch(
        f"Nothing was changed for {job}. It has changed since it was shown. This deferred call's state is "
        f"“pending”. It times out in 2 d 23 h. .* ago, admin: Extended the deadline of {job}.",
        said(submit(admin_client, page, by=24))[-1],
    )


def test_run_again_does_not_repeat_a_run_that_the_operator_has_not_seen(layover, admin_client, get):
    unknown = parked_call("tool", state="unknown", fence=1)
    page = admin_client.get(button(get("pendingcall/"), "retry-call", unknown))
    Call.objects.update(fence=2)  # a colleague had it run again, and that was cut short too

    assert "It has changed since it was shown." in said(submit(admin_client, page))[0]
    assert fresh(unknown).state == "unknown"


def test_a_result_typed_for_a_call_that_has_changed_is_kept_in_its_form(layover, admin_client, get):
    unknown = parked_call("tool", state="unknown", fence=1)
    page = admin_client.get(button(get("pendingcall/"), "resolve", unknown))
    engine.retry_call(unknown)

    again = submit(admin_client, page, failed=0, output="It went through.")

    assert re.search("It has changed since it was shown.*It went through.", words(again))
    submit(admin_client, again, failed=0, output="It went through.")
    assert fresh(unknown).terminal_event.output == "It went through."


@pytest.mark.parametrize("first_has_ended", [True, False])
def test_cancel_names_the_turns_that_it_will_end_and_ends_only_those(layover, admin_client, get, first_has_ended):
    first = parked_call().turn
    page = admin_client.get(button(get(f"session/{first.session_id}/change/"), "cancel", first))
    if first_has_ended:
        engine.cancel(first.session)
    second = engine.send_prompt(first.session, "Next.")

    response = submit(admin_client, page)

    assert f"Turn 1 of {first.session} parked Go." in words(page)
    assert ("Nothing was changed" in said(response)[0]) == first_has_ended
    assert (fresh(first).state, fresh(second).state) == ("cancelled", "queued")
    assert Session.objects.due().exists()


def test_cancelling_sessions_reports_on_those_with_nothing_open(layover, admin_client):
    parked, ended = parked_call().turn, ended_turn()
    queued = engine.send_prompt(parked.session, "Next.")
    chosen = {"action": "cancel", "_selected_action": [parked.session_id, ended.session_id]}

    done, left = said(submit(admin_client, admin_client.post(f"{CONSOLE}session/", chosen, follow=True)))

    assert done == f"Cancelled {queued} of {parked.session}, {parked} of {parked.session}."
    assert left.startswith(f"Nothing was changed for Turn 1 of {ended.session}. It is completed.")


def test_a_row_that_the_page_leaves_alone_is_left_alone_though_it_changes(layover, admin_client):
    parked, failed = parked_call().turn, ended_turn("failed")
    page = admin_client.get(ACTIONS["cancel"].url([parked, failed], CONSOLE))
    engine.retry_turn(failed)

    submit(admin_client, page)

    assert (fresh(parked).state, fresh(failed).state) == ("cancelled", "queued")


def test_a_callback_that_was_delivered_meanwhile_is_not_sent_again(layover, admin_client, get):
    callback = outbound(ended_turn())
    address = button(get("outboundcallback/"), "resend", callback)
    OutboundCallback.objects.update(state="delivered")

    assert "It has changed since it was shown. It is delivered" in said(admin_client.post(address))[0]


def test_a_bulk_action_shows_the_arguments_first_and_reports_on_every_row(layover, admin_client):
    first, second, taken = (parked_call("permission", arguments={"cents": cents}) for cents in (17, 18, 19))
    job = parked_call()
    engine.approve(taken, actor="ana")
    chosen = {"action": "deny", "_selected_action": [first.pk, second.pk, taken.pk, job.pk, uuid4()]}

    page = admin_client.post(f"{CONSOLE}pendingcall/", chosen, follow=True)

    assert re.search(
        rf'1 row of those selected no longer exists.*"cents": 17.*{taken} will be left as it is. '
        r"It has already ended \(approved by ana\).*Deny \(2 of 4\)",
        words(page),
    )
    assert Call.objects.awaiting_approval().count() == 2
    assert [each[:90] for each in said(submit(admin_client, page))] == [
        f"Denied {first}, {second}.",
        f"Nothing was changed for {taken}. It has already ended (approved by ana).",
        f"Nothing was changed for {job}. This deferred call's state is “pending”. It times out"[:90],
    ]


def test_the_page_that_asks_has_an_address_and_shows_whose_call_it_is_to_those_who_may_know(
    layover, admin_client, client
):
    approval = parked_call("permission")
    Session.objects.update(metadata={"tenant": "acme"})

    address = admin_client.post(f"{CONSOLE}pendingcall/", {"action": "approve", "_selected_action": approval.pk}).url

    client.force_login(user_with("approve_call"))
    for page in (address, f"{CONSOLE}pendingcall/{approval.pk}/change/"):
        assert 'Prompt Go. Metadata {"tenant": "acme"}' in words(admin_client.get(page))
        assert not re.search(r"Go\.|acme", words(client.get(page)))


def test_one_who_comes_second_is_told_that_the_arguments_were_changed(layover, shop, admin_client):
    layover.use(shop.agent)
    engine.approve(approval := parked_call("permission", "refund"), arguments={"cents": 1}, actor="ana")

    assert said(act(admin_client, "approve", approval))[0].endswith("(approved by ana, with changed arguments).")


def test_the_sessions_that_wait_for_a_provider_are_tried_together(layover, admin_client):
    sessions = [Session.objects.create(agent="shop", outage_since=since) for since in (past(), past(), None)]
    Turn.objects.bulk_create(Turn(session=each, number=1, state="running") for each in sessions)
    chosen = {"action": "try-now", "select_across": 1}

    submit(admin_client, admin_client.post(f"{CONSOLE}session/", chosen, follow=True))

    assert [bool(fresh(each).due_at) for each in sessions] == [True, True, False]


def test_a_single_ticked_call_that_has_just_been_decided_says_so(layover, admin_client):
    engine.approve(taken := parked_call("permission"), actor="ana")

    page = admin_client.post(f"{CONSOLE}pendingcall/", {"action": "deny", "_selected_action": taken.pk}, follow=True)

    assert words(page).endswith("It has already ended (approved by ana). Go back")


@pytest.mark.parametrize(("most", "left"), [(200, 0), (55, 5)])
def test_selecting_every_page_takes_every_row_or_says_so_first(layover, admin_client, monkeypatch, most, left):
    monkeypatch.setattr(action_views, "MOST_ROWS", most)
    for _ in range(60):
        parked_call("permission")
    parked_call()

    page = admin_client.post(f"{CONSOLE}pendingcall/?kind__exact=permission", {"action": "approve", "select_across": 1})
    submit(admin_client, page)

    assert ("This takes only the first 55 of those selected." in words(page)) == bool(left)
    assert Call.objects.awaiting_approval().count() == left


@pytest.mark.parametrize("typed", ["3.10", "12345e6", "null", "  indented\n    twice ", '{"a": 1.50}', "true"])
@pytest.mark.parametrize("form", ["text", "json"])
def test_the_model_reads_a_result_as_it_was_typed(layover, admin_client, form, typed):
    job = parked_call()

    response = admin_client.post(ACTIONS["resolve"].url([job], "/"), {"failed": 0, "output": typed, "format": form})

    if form == "json" and "indented" in typed:
        assert ("This is not JSON" in response.text, fresh(job).state) == (True, "pending")
    else:
        assert fitted_results([fresh(job)])[0].text == typed


def test_after_the_back_button_another_prompt_is_not_taken_for_a_repeat(layover, admin_client):
    session = parked_call().session

    for prompt in ("  One.", "Two."):
        admin_client.post(ACTIONS["prompt"].url([session], "/"), {"prompt": prompt, "idempotency_key": "k"})

    assert [turn.prompt for turn in session.turns.all()] == ["Go.", "  One.", "Two."]


def test_arguments_are_changed_in_a_form_that_keeps_them_until_they_are_valid(layover, shop, admin_client, get, read):
    layover.use(shop.agent)
    approval = parked_call("permission", "refund", arguments={"cents": 900})
    page = admin_client.get(button(get("pendingcall/"), "change", approval))
    assert 'Arguments: A JSON object. The tool runs with these, and the model is told. { "cents": 900 }' in words(page)

    for wrong, cause in [("{", "not JSON"), ("[]", "a JSON object"), ('{"cents": "lots"}', "cents: Input should be")]:
        page = submit(admin_client, page, arguments=wrong)
        assert (cause in words(page), wrong in words(page), fresh(approval).state) == (True, True, "pending")
    submit(admin_client, page, arguments='{"cents": 500}')

    assert re.search(
        '"cents": 900} Approved with this change .*500.* its approver gave it {"cents": 500}.*admin: Changed',
        read(f"session/{approval.session_id}/change/"),
    )


def test_sending_again_to_a_receiver_that_is_down_shows_the_true_state_and_count(
    layover, peer, configure, admin_client, get, read
):
    configure(PUBLIC_URL=peer.url)  # a site on loopback may call back to loopback
    peer.answer = lambda request: (503, {})
    callback = outbound(ended_turn(), peer.url, attempts=10)
    callback.tries.bulk_create(OutboundAttempt(callback=callback, answer="No connection.") for _ in range(10))
    page = f"outboundcallback/{callback.pk}/change/"

    assert said(admin_client.post(button(get(page), "resend", callback))) == [f"Queued another attempt at {callback}."]
    layover.work()

    assert re.search("State sending The next attempt is in .* 11 attempts", read(page))
    assert " 11 " in read("outboundcallback/")
    assert 'id="lay-poll"' in get(page).text


@pytest.mark.parametrize("back", ["https://elsewhere.example/", "//elsewhere.example/", "admin:index"])
def test_an_action_leads_back_only_to_this_site(layover, admin_client, back):
    assert admin_client.post(ACTIONS["approve"].url([parked_call("permission")], back)).url == "/admin/sessions_app/"
