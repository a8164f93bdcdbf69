import re
from datetime import timedelta
from html import unescape
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.admin import paging
from sessions_app.admin.waterfall import waterfall
from sessions_app.models import Call, Delivery, Session, TerminalEvent, Turn
from sessions_app.text.formatting import duration
from tests.support.console import CONSOLE, button, tags
from tests.support.rows import parked_call, user_with, viewer
from tests.support.scenes import one_of_everything
from tests.support.shop import post

MARKUP = "<img src=x onerror=alert(1)>\"'"

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]


def test_markup_from_outsiders_is_text_on_every_page(admin_client):
    for page in one_of_everything(MARKUP):
        response = admin_client.get(CONSOLE + page)

        assert (response.status_code, "<img src=x" in response.text) == (200, False), page
        assert "&lt;img src=x" in response.text or "add/" in page or "cancel" in page, page
        assert 'href="javascript' not in response.text
        assert "their-token" not in response.text


def test_a_notifications_web_link_is_a_link_and_hidden_characters_are_shown(admin_client):
    one_of_everything("rm \u202e- \x1b")

    page = admin_client.get(f"{CONSOLE}session/{Session.objects.get(parent=None).pk}/change/").text

    assert 'href="https://sign-in.example/go"' in page
    assert r"rm \u202e- \u001b" in page


def test_a_viewer_sees_every_page_but_no_button_and_no_callback_url(client, admin_client):
    pages = [page for page in one_of_everything() if "act/" not in page and "add/" not in page]
    client.force_login(viewer())
    token = Call.objects.get(kind="remote").token

    for page in pages:
        text = client.get(CONSOLE + page).text
        assert not re.search(r'/act/|/add/|name="action"', text), page
        assert ("Layover" in text, token in text) == (True, False), page
    assert token in admin_client.get(f"{CONSOLE}session/{Session.objects.get(parent=None).pk}/change/").text


def test_staff_without_permissions_and_strangers_see_nothing(client):
    pages = one_of_everything()
    session = Session.objects.get(parent=None)
    pages += [
        f"session/{session.pk}/live/",
        f"session/value/prompt/{session.turns.first().pk}/",
        f"session/?q={session.pk}",
    ]

    assert {client.get(CONSOLE + page).status_code for page in pages} == {302}
    client.force_login(user_with())
    assert {client.get(CONSOLE + page).status_code for page in pages[1:]} == {403}


def test_each_page_makes_the_same_number_of_queries_whatever_the_number_of_rows(admin_client):
    def counts():
        for page in pages:
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(CONSOLE + page)
            yield page, len(queries)

    pages = one_of_everything()
    session = Session.objects.get(parent=None)
    for _ in range(5):  # the Overview shows up to five rows for each concern
        one_of_everything()
    list(counts())  # fills the caches
    few = dict(counts())
    for number in range(3, 9):
        one_of_everything()
        turn = Turn.objects.create(session=session, number=number, prompt="More.")
        Delivery.objects.create(call=parked_call(turn=turn), verdict="rejected")

    assert dict(counts()) == few
    assert list(few.values())[:8] == [84, 7, 4, 4, 4, 4, 4, 4]


def test_a_hosts_raw_id_field_can_pick_a_session(get):
    session = parked_call().session

    assert f'data-popup-opener="{session.pk}"' in get("session/", _popup=1, _to_field="id", q=session.pk).text


def test_an_empty_list_says_what_would_be_there(read):
    assert "No callback has been rejected." in read("rejectedevent/")
    assert "Nothing matches. Show everything" in read("session/?q=nothing")
    assert "Nothing needs attention." in read("")


@pytest.mark.parametrize("query", ["q=%00", "q=%22", "p=0", "p=99999999999999999999", "state=%00", "agent=%00", "o=3"])
def test_a_mangled_address_is_no_error(admin_client, query):
    for page in one_of_everything()[1:9]:
        assert admin_client.get(f"{CONSOLE}{page}?{query}&page=x").status_code in (200, 302), page


def test_a_link_to_a_row_that_is_gone_gets_the_admins_own_page(admin_client):
    response = admin_client.get(f"{CONSOLE}session/{uuid4()}/change/")

    assert (response.status_code, "Page not found" in response.text) == (404, True)


def test_a_count_is_capped_and_later_pages_can_still_be_reached(read, monkeypatch):
    monkeypatch.setattr(paging, "COUNT_CAP", 300)
    job = parked_call()
    Delivery.objects.bulk_create(Delivery(call=job, verdict="rejected") for _ in range(420))

    assert "More than 300 deliveries" in read("delivery/")
    assert "420 deliveries" in read("delivery/?p=7")


def test_the_sentence_says_why_a_turn_waits_and_what_comes_next(layover, shop, client, read):
    turn = layover.run(shop.agent, call("build"))
    job = turn.calls.get()
    for _ in range(2):
        post(client, job, status="working")
    now = timezone.now()
    Call.objects.update(created_at=now - timedelta(minutes=14), deadline=now + timedelta(hours=47, minutes=30))

    assert (
        "Parked for 14 min on build. It waits for its callback. 2 callbacks were rejected (status “working”). "
        "It times out in 1 d 23 h."
    ) in read(f"session/{turn.session_id}/change/")

    post(client, job, output="green")
    assert "It waits for a worker to take it." in read(f"session/{turn.session_id}/change/")


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        ({"lease_until": 60}, "The model or a built-in tool is at work."),
        ({"lease_until": -90}, "Its worker went silent 1 min ago."),
        (
            {"due_at": 150, "attempts": 2, "last_error": "It broke."},
            "2 of 10 failed: It broke. The next starts in 2 min.",
        ),
    ],
)
def test_the_sentence_for_a_running_turn(read, fields, sentence):
    moments = {
        name: timezone.now() + timedelta(seconds=fields[name]) for name in {"lease_until", "due_at"} & set(fields)
    }
    session = Session.objects.create(agent="shop", **fields | moments)
    Turn.objects.create(session=session, number=1, state="running", prompt="Go.")

    assert sentence in read(f"session/{session.pk}/change/")


def test_the_conversation_reads_in_order_with_what_a_built_in_tool_gave(layover, shop, read):
    steps = call("look", value="sku"), call("bash", command="echo $((6*7))", description="-"), "It is so."
    turn = layover.run(shop.agent, *steps, prompt="Is it?")
    engine.approve(turn.calls.get(name="bash"), actor="ada")
    layover.work()

    assert re.search(
        r"tokens in.*Prompt Is it. Call look succeeded.*<sku> Approval bash approved.*ada.*Output 42.*Answer It is",
        read(f"session/{turn.session_id}/change/"),
    )
    assert "user.message" in read(f"session/{turn.session_id}/events/1/")


def test_a_long_session_is_paged_and_a_large_value_is_cut_with_a_way_to_the_whole(admin_client, read):
    session = Session.objects.create(agent="shop")
    for number in range(1, 13):
        turn = Turn.objects.create(session=session, number=number, prompt=f"Prompt{number}.{'<x>' * 5000}")
    Turn.objects.update(state="completed", ended_at=timezone.now())

    last, first = (read(f"session/{session.pk}/change/{query}") for query in ("", "?page=1"))
    whole = admin_client.get(f"{CONSOLE}session/value/prompt/{turn.pk}/")

    assert [re.findall(r"Prompt(\d+)\.", page) for page in (last, first)] == [
        ["11", "12"],
        list(map(str, range(1, 11))),
    ]
    assert "Show all 15,009 characters" in last
    assert (whole.text, whole["Content-Type"]) == (turn.prompt, "text/plain; charset=utf-8")


@pytest.mark.no_runtime
def test_a_live_page_is_sent_again_only_when_it_has_changed(admin_client, client, layover, monkeypatch):
    monkeypatch.setattr("sessions_app.admin.conversation.REFRESH_SECONDS", 1e12)
    job = parked_call()
    poll = re.search(
        r'hx-get="([^"]+/live/[^"]+)"', admin_client.get(f"{CONSOLE}session/{job.session_id}/change/").text
    )[1]
    assert admin_client.get(poll).status_code == 204

    post(client, job, status="working")
    assert "working" in admin_client.get(poll).text

    engine.cancel(job.session)
    poll = unescape(re.search(r'hx-get="([^"]+/live/[^"]+)"', admin_client.get(poll).text)[1])
    assert admin_client.get(poll).status_code == 204

    engine.send_prompt(job.session, "One more thing.")
    assert "One more thing." in admin_client.get(poll).text


def test_a_wait_of_days_does_not_flatten_the_rest():
    start = timezone.now() - timedelta(days=4)
    turn = parked_call().turn
    Call.objects.all().delete()
    turn.created_at = start
    for begins, ends in [(0, 0.2), (0, 0.4), (0.5, 3 * 86400)]:
        each = parked_call(turn=turn, state="settled", created_at=start + timedelta(seconds=begins))
        TerminalEvent.objects.create(call=each, source="handler", ok=True, created_at=start + timedelta(seconds=ends))

    short, twin, long = (row.bars[0] for row in waterfall(turn, list(turn.calls.all()), [], None))

    assert short.left == twin.left == 0
    assert 5 < short.width < twin.width < long.left
    assert long.left + long.width == pytest.approx(100)


@pytest.mark.no_runtime
def test_a_conflict_shows_the_winner_and_the_loser(layover, client, read):
    job = parked_call()
    post(client, job, output="first")
    post(client, job, output="second")

    assert re.search("The winner.*first.*The loser.*second", read(f"delivery/{job.deliveries.last().pk}/change/"))


def test_the_hosts_other_pages_get_nothing_of_ours(admin_client):
    assert ["console.css" in admin_client.get(page).text for page in ("/admin/", "/admin/auth/user/", CONSOLE)] == [
        False,
        False,
        True,
    ]


def test_durations_read_naturally():
    seconds = [-1, 0.04, 2.5, 59, 60, 3600, 3660, 86400, 171000]

    assert list(map(duration, seconds)) == [
        "0 ms",
        "40 ms",
        "2.5 s",
        "59 s",
        "1 min",
        "1 h",
        "1 h 1 min",
        "1 d",
        "1 d 23 h",
    ]


@pytest.mark.no_runtime
def test_the_same_body_as_a_result_and_as_a_failure_can_be_told_apart(layover, client, read):
    job = parked_call()
    for route in ("result", "failure"):
        client.post(f"{job.callback_url}/{route}", {"job": 7}, content_type="application/json")

    assert re.search("conflict build .* failure plain .* accepted build .* success plain", read("delivery/"))
    assert "The loser, a failure" in read(f"delivery/{job.deliveries.last().pk}/change/")


@pytest.mark.no_runtime
def test_a_session_with_a_prompt_queued_behind_a_parked_turn_is_parked(api, read):
    session = parked_call().session
    engine.send_prompt(session, "And then?")

    assert f"{session} parked Go. 1 " in read("session/")
    assert api.get(f"/api/v1/sessions/{session.pk}").json()["state"] == "queued"  # as released: its latest turn's


def test_a_failure_stays_in_sight_though_a_queued_prompt_has_followed_it(layover, shop, admin_client, get, read):
    first = layover.run(shop.agent, call("build"), Fail(400), prompt="First.")
    engine.send_prompt(first.session, layover.model.script("Second done."))
    engine.resolve(first.calls.get(), "built")
    layover.work()
    page = f"session/{first.session_id}/change/"

    assert [turn.state for turn in first.session.turns.all()] == ["failed", "completed"]
    assert re.search("Turn 1 failed .* the session went on without it: .*400.* Send its prompt again", read(page))
    assert 'lay-why" data-state=""' in get(page).text
    assert "completed Turn 1 failed" in read("session/")
    assert "1 turn of shop failed" in read("")

    again = button(get(page), "prompt-again", first)
    for _ in range(2):
        admin_client.post(again)
    assert [turn.prompt for turn in first.session.turns.all()[2:]] == [first.prompt]
    assert ("went on without it" in read(page), "Turns failed" in read("")) == (False, False)


def test_a_handler_whose_only_worker_has_died_is_not_said_to_be_running(read):
    job = parked_call("tool", state="running", lease_until=timezone.now() - timedelta(seconds=90))

    for page in (f"session/{job.session_id}/change/", "pendingcall/"):
        assert ("Its worker went silent 1 min ago" in read(page), "handler is running" in read(page)) == (True, False)


def test_a_deadline_that_has_passed_is_said_to_have_passed(read):
    parked_call(deadline=timezone.now() - timedelta(seconds=90))

    assert "Its deadline passed 1 min ago." in read("pendingcall/")


def test_a_turn_that_fails_at_its_first_request_shows_its_attempt_as_not_kept(layover, shop, read):
    turn = layover.run(shop.agent, Fail(400))

    assert "not kept 1 attempt" in read(f"session/{turn.session_id}/change/")
    assert re.search("user.message [^{]* not kept", read(f"session/{turn.session_id}/events/1/"))


def test_a_link_to_a_turn_or_a_call_opens_its_page_and_marks_it(get):
    session = Session.objects.create(agent="shop")
    turns = [Turn.objects.create(session=session, number=number, prompt="Go.") for number in range(1, 26)]
    _, second = (parked_call(turn=turns[12]) for _ in range(2))

    def marked(**query):
        page = get(f"session/{session.pk}/change/", **query)
        return [each["id"] for _, each in tags(page) if "lay-marked" in each.get("class", "")]

    assert marked(call=second.pk) == [f"call-{second.pk}"]
    assert marked(turn=3) == [f"turn-{turns[2].pk}"]
    assert marked(turn="x") == marked(call="x") == marked(turn=99) == marked() == []
