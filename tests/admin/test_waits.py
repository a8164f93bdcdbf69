from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from sessions_app import engine
from sessions_app.models import Delivery, Hook, KeyedEvent, Session
from tests.support.console import CONSOLE, button, listed, said, submit, words
from tests.support.rows import child_turn, failing_hook, fresh, parked_call, timer, user_with

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def page_of(row):
    return f"session/{row.session_id}/change/"


def test_one_who_may_only_answer_finds_the_questions_and_picks_a_choice(client):
    asked = parked_call("question", "ask_user", question="Which <b>order</b>?", choices=["Seven", "Eight\nor nine"])
    parked_call("permission")
    client.force_login(user_with("answer_call"))
    inbox = client.get(f"{CONSOLE}pendingcall/")
    assert ([call.pk for call in listed(inbox)], "Which <b>order</b>?" in words(inbox)) == ([asked.pk], True)
    form = client.get(button(inbox, "answer", asked))
    assert "Select a valid choice" in words(submit(client, form, answer="Seven and a half"))

    assert said(submit(client, form, answer="1")) == [f"Answered {asked}."]
    assert fresh(asked).terminal_event.output == "Eight\nor nine"


def test_a_timer_says_when_it_ends_and_is_no_concern(get, read):
    sleeping = timer(timezone.now() + timedelta(minutes=10))
    type(sleeping).objects.update(created_at=timezone.now() - timedelta(days=7))

    text = read(page_of(sleeping))

    assert f"It sleeps until {sleeping.wakes_at:%a %d %b %Y, %H:%M:%S} UTC. It ends in 9 min." in text
    assert ("Wake now" in text, "Resolve" in text, "Extend" in text) == (True, False, False)
    assert "Near its deadline" not in read("")


def test_events_are_among_the_deliveries_claimed_or_not(get, read):
    waiting = parked_call("event", key="paid:7")
    assert "It waits for an event with the key “paid:7”." in read(page_of(waiting))
    for key in ("paid:7", "paid:7", "paid:8"):
        engine.deliver(key, "Paid.", event_id="1")

    assert [each.verdict for each in listed(get("delivery/", q="paid:7"))] == ["duplicate", "accepted"]
    (unclaimed,) = listed(get("delivery/", events="unclaimed"))
    assert "Unclaimed events of the last 24 hours: 1." in read("")
    assert "Unclaimed key paid:8" in read("delivery/")
    assert "kept for the next wait on its key until" in read(f"delivery/{unclaimed.pk}/change/")
    KeyedEvent.objects.all().delete()
    assert "expired before anything waited for it" in read(f"delivery/{unclaimed.pk}/change/")
    assert Delivery.objects.count() == 3


def test_a_parent_shows_its_tree_and_names_the_leaf_that_most_needs_a_person(get, read):
    sleeper = child_turn(prompt="Sleep on it.")
    top = sleeper.session.parent_call.turn
    timer(timezone.now() + timedelta(hours=1), sleeper)
    leaf = child_turn(middle := child_turn(top), prompt="Dig deeper.")
    approval = parked_call("permission", "refund", leaf)

    page = get(page_of(top))

    assert f"Below it, {leaf.session} holds it up, with 1 more: Parked for" in words(page)
    assert "on refund. It waits for a person to approve or deny it." in words(page)
    assert f"{page_of(leaf)}?call={approval.pk}" in page.text
    tree = (
        f"{top.session} {sleeper.session} parked Sleep on it. {middle.session} parked Look. {leaf.session} parked Dig"
    )
    assert tree in words(page) and tree in read(page_of(leaf))
    assert f"a child of {middle.session}" in read(page_of(leaf))
    assert "Send a prompt" not in read(page_of(leaf)) and "Below it" not in read(page_of(leaf))


def test_a_parents_page_follows_its_children(get, read):
    child = child_turn(state="queued")
    top = child.session.parent_call
    Session.objects.filter(pk=child.session_id).update(due_at=Now())
    assert f"{child.session} holds it up: Queued for" in read(page_of(top))
    shown = get(page_of(top)).context_data["version"]

    parked_call("question", turn=child, question="?")

    assert get(f"session/{top.session_id}/live/", version=shown).status_code == 200


def test_a_hook_that_keeps_failing_is_one_concern_that_leads_to_its_runs(get, read, admin_client):
    hooks = [failing_hook(parked_call().turn, "OSError: No mail.") for _ in range(3)]
    Hook.objects.filter(pk=hooks[2].pk).update(attempts=2)

    assert "Hook keeps failing 2 runs of on_finished of shop failed again and again" in read("")
    assert listed(get("hook/", trouble="failing")) == hooks[:2]
    page = get(page_of(hooks[0]))
    assert "The hook on_finished is owed. It has failed 3 times: OSError: No mail. It runs in" in words(page)
    admin_client.post(button(page, "retry-hook", hooks[0]))
    assert f"Asked for another run of {hooks[0]}." in read(page_of(hooks[0])).partition("What operators did")[2]
