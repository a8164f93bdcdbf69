"""The example project when its story goes another way. Each test is a new customer of one running site."""

import re
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import clis
from tests.support.browser import chromium, log_in
from tests.support.deployment import ROOT
from tests.support.helpdesk import FOLDER, PATIENCE, Helpdesk
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

BROKEN, QUESTION, ASKING = "My order arrived broken.", "Would you like a refund?", "I am asking a colleague now."
OFFER = re.compile("I am sorry that your kettle arrived broken")
ON_ITS_WAY = "Your refund is on its way. I will check back with you shortly."
FOLLOW_UP = "Hello again. Has the money arrived?"
ONLY_A_SCRIPT = 'I am a script, and I only know "My order arrived broken."'
ALREADY_REFUNDED = "Your kettle has already been refunded in full."
TOKEN = "0" * 40
ADD_USERS = f"""
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
from helpdesk.models import Order, Shop

Token.objects.create(key="{TOKEN}", user=User.objects.create_superuser("operator"))
for number in range(50):
    user = User.objects.create(username=f"customer{{number}}", password=User.objects.get(username="ana").password)
    Shop.objects.get(slug="acme").members.add(user)
    Order.objects.create(customer=user, item="kettle", cents=3900)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    clis.cli()
    faults = {"PYTHONPATH": str(ROOT), "LAYOVER_AGENTS": "tests.support.helpdesk_faults"}
    quick = {"LAYOVER_LEASE_SECONDS": "4", "LAYOVER_SWEEP_SECONDS": "0.3"}
    with Helpdesk(tmp_path_factory.mktemp("helpdesk"), **faults, **quick) as site:
        subprocess.run(
            [sys.executable, "manage.py", "shell", "-c", ADD_USERS], cwd=FOLDER, env=site.environment, check=True
        )
        site.customers = iter(site.sql("SELECT id, username FROM auth_user WHERE username LIKE 'customer%'"))
        yield site


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def chat(site, browser):
    if site.process.poll() is not None:  # an earlier test has failed
        site.start()
    chat = Chat(site, browser, *next(site.customers))
    yield chat
    chat.page.context.close()
    assert chat.script_errors == []


@contextmanager
def fault(site, name):
    (site.home / name).touch()
    try:
        yield
    finally:
        (site.home / name).unlink(missing_ok=True)


class Chat:
    """A customer's page, and what staff and the clock may do to that chat."""

    def __init__(self, site, browser, user_id, username):
        self.site, self.user_id, self.username = site, user_id, username
        self.page = page = log_in(browser, site.url, username, "helpdesk", viewport={"width": 390, "height": 600})
        self.script_errors = []
        page.on("pageerror", lambda error: self.script_errors.append(error))
        self.box, self.status, self.notice = (
            page.get_by_label("Message"),
            page.locator("#status"),
            page.locator("#notice"),
        )
        self.bubbles, self.yes = page.get_by_role("log").locator("p"), page.get_by_role("button", name="Yes")

    def say(self, text):
        self.box.fill(text)
        self.page.get_by_role("button", name="Send").click()

    def get_to_the_question(self):
        self.say(BROKEN)
        expect(self.yes).to_be_visible(**PATIENCE)

    def get_to_the_approval(self):
        self.get_to_the_question()
        self.yes.click()
        expect(self.status).to_contain_text("A colleague is looking", **PATIENCE)

    def ends_with(self, text):
        expect(self.bubbles.last).to_have_text(text, **PATIENCE)

    def shows(self, *texts):
        """Check the whole conversation, as it is now and after a reload."""
        expect(self.bubbles).to_have_text(list(texts), **PATIENCE)
        self.page.reload()
        expect(self.bubbles).to_have_text(list(texts), **PATIENCE)

    def own_words(self):
        return self.page.locator("#messages .user").all_inner_texts()

    def api(self, method, path, **more):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        url = f"{self.site.url}api/v1/{path}"
        return (
            httpx.request(method, url, headers=headers, trust_env=False, timeout=30, **more).raise_for_status().json()
        )

    def session(self):
        return self.api("GET", f"sessions?owner={self.user_id}")["results"][0]["id"]

    def open_call(self, kind):
        path = f"calls?session={self.session()}&kind={kind}&state=pending"
        return eventually(lambda: self.api("GET", path)["results"], pause=0.2)[0]["id"]

    def staff(self, verb, kind, **fields):
        self.api("POST", f"calls/{self.open_call(kind)}/{verb}", json=fields)

    def cancel(self):
        self.api("POST", f"sessions/{self.session()}/cancel")

    def time_out(self, kind):
        call = uuid.UUID(self.open_call(kind)).hex
        self.site.sql("UPDATE sessions_app_call SET deadline = '2000-01-01 00:00:00' WHERE id = ?", call)

    def payouts(self):
        """The cents of each payment that the bank has made to this customer, and whether its webhook was accepted."""
        tables = "helpdesk_payout p JOIN helpdesk_order o ON o.id = p.order_id"
        return self.site.sql(f"SELECT p.cents, p.is_reported FROM {tables} WHERE o.customer_id = ?", self.user_id)

    def is_paid_once(self):
        eventually(lambda: all(is_reported for _, is_reported in self.payouts()))
        return self.payouts() == [(3900, True)]


def test_typed_words_answer_a_question_that_has_buttons(chat):
    chat.get_to_the_question()

    chat.say("yes, but is it the full price?")
    expect(chat.bubbles).to_have_count(6, **PATIENCE)
    expect(chat.yes).to_be_visible(**PATIENCE)
    chat.say("yes please")

    chat.ends_with(ASKING)
    expect(chat.box).to_have_value("")
    again = ["yes, but is it the full price?", "I am a script, and I only understand yes and no.", QUESTION]
    chat.shows(BROKEN, OFFER, QUESTION, *again, "yes please", ASKING)
    assert chat.own_words() == [BROKEN, again[0], "yes please"]


def test_a_no_is_taken_and_a_later_message_gets_a_true_reply(chat):
    chat.get_to_the_question()

    chat.say("No, thanks! ")
    chat.ends_with("All right. Write again if you change your mind.")
    expect(chat.box).to_have_value("")
    chat.say("Goodbye")

    chat.ends_with(ONLY_A_SCRIPT)


def test_a_question_that_staff_answer_loses_its_buttons_and_the_answer_is_not_the_customers(chat):
    chat.get_to_the_question()
    chat.box.fill("Let me thi")

    chat.staff("answer", "question", answer="Yes")

    expect(chat.yes).to_have_count(0, **PATIENCE)
    chat.shows(BROKEN, OFFER, QUESTION, "A colleague answered for you: Yes", ASKING)
    assert chat.own_words() == [BROKEN]
    expect(chat.box).to_have_value("Let me thi")


def test_a_cancelled_question_loses_its_buttons_and_has_no_answer(chat):
    chat.get_to_the_question()

    chat.cancel()

    expect(chat.status).to_contain_text("We have closed this request.", **PATIENCE)
    expect(chat.yes).to_have_count(0)
    chat.shows(BROKEN, OFFER, QUESTION)


def test_a_question_that_times_out_loses_its_buttons_and_has_no_answer(chat):
    chat.get_to_the_question()

    chat.time_out("question")

    expect(chat.yes).to_have_count(0, **PATIENCE)
    chat.shows(BROKEN, OFFER, QUESTION, "I have not heard from you. Write again if you would like a refund.")


def test_an_answer_that_comes_too_late_stays_in_the_box(chat):
    chat.get_to_the_question()
    held = []
    chat.page.route(
        "**/ag-ui", lambda route: held.append(route) if "resume" in route.request.post_data else route.continue_()
    )
    chat.say("yes please")
    eventually(lambda: chat.page.title() and held)

    chat.staff("answer", "question", answer="No")
    held[0].continue_()

    expect(chat.notice).to_have_text("That question was closed before your answer reached us.", **PATIENCE)
    expect(chat.box).to_have_value("yes please")
    assert chat.own_words() == [BROKEN]


@pytest.mark.parametrize(
    ("ending", "reply"),
    [
        ("denial", "I am sorry, but my colleague did not agree to a refund."),
        ("time-out", "I am sorry, but I could not arrange your refund. Write again, and I will try once more."),
        ("another's order", "I am sorry, but I could not arrange your refund. Write again, and I will try once more."),
    ],
)
def test_a_refund_that_is_not_made_has_no_follow_up(chat, site, ending, reply):
    chat.get_to_the_approval()
    paid = site.sql("SELECT id FROM helpdesk_payout")

    if ending == "denial":
        chat.staff("deny", "permission", reason="The money has been sent.")
    elif ending == "time-out":
        chat.time_out("permission")
    else:
        chat.staff("approve", "permission", arguments={"order_id": 1})

    chat.ends_with(reply)
    chat.say("Oh.")
    chat.shows(BROKEN, OFFER, QUESTION, "Yes", ASKING, reply, "Oh.", ONLY_A_SCRIPT)
    assert site.sql("SELECT id FROM helpdesk_payout") == paid


def test_a_cancelled_approval_may_be_asked_for_again_and_a_refund_is_offered_only_once(chat):
    chat.get_to_the_approval()
    chat.cancel()
    expect(chat.status).to_contain_text("We have closed this request.", **PATIENCE)

    chat.get_to_the_approval()
    chat.staff("approve", "permission")
    chat.ends_with(FOLLOW_UP)
    chat.say("It is still BROKEN.")

    chat.ends_with(ALREADY_REFUNDED)
    assert chat.is_paid_once()


@pytest.mark.parametrize("ending", ["cancel", "time-out"])
def test_a_refund_that_the_bank_has_not_confirmed_is_neither_denied_nor_offered_again(chat, site, ending):
    chat.get_to_the_approval()
    with fault(site, "no webhooks"):
        chat.staff("approve", "permission")
        expect(chat.status).to_have_text("Waiting for the bank.", **PATIENCE)
        if ending == "cancel":
            chat.cancel()
        else:
            chat.time_out("event")
            chat.ends_with("We have asked the bank to refund this order. It has not confirmed that yet.")

        chat.say(BROKEN)
        chat.ends_with("We have already asked the bank to refund this order. It has not confirmed that yet.")

    assert chat.is_paid_once()
    chat.say(BROKEN)
    chat.ends_with(ALREADY_REFUNDED)


def test_a_customer_with_no_order_is_told_so(chat, site):
    site.sql("DELETE FROM helpdesk_order WHERE customer_id = ?", chat.user_id)

    chat.say(BROKEN)

    chat.ends_with("I am sorry, but I cannot find your order.")


def test_a_failed_turn_and_a_refused_message_are_told_in_the_pages_words(chat, site):
    with fault(site, "bad model"):
        chat.say("Hello")
        expect(chat.status).to_have_text("Sorry, something went wrong on our side. Please write again.", **PATIENCE)

    chat.say(too_long := "word " * 40_001)
    expect(chat.notice).to_have_text("We could not take that message. Try again, or make it shorter.", **PATIENCE)
    assert chat.box.input_value() == too_long

    chat.say("Hello?")
    expect(chat.bubbles).to_have_text(["Hello", "Hello?", ONLY_A_SCRIPT], **PATIENCE)
    expect(chat.notice).to_be_empty()


def test_a_logout_in_another_tab_leads_to_the_login_and_keeps_what_was_typed(chat):
    chat.get_to_the_question()
    chat.box.fill("yes pl")

    other = chat.page.context.new_page()
    other.goto("./")
    other.get_by_role("button", name="Log out").click()

    chat.page.get_by_label("Username").fill(chat.username)
    chat.page.get_by_label("Password").fill("helpdesk")
    chat.page.get_by_role("button", name="Log in").click()
    expect(chat.yes).to_be_visible(**PATIENCE)
    expect(chat.box).to_have_value("yes pl")


def test_a_stream_that_is_open_at_a_logout_ends_and_leads_to_the_login(chat):
    chat.get_to_the_approval()

    other = chat.page.context.new_page()
    other.goto("./")
    other.get_by_role("button", name="Log out").click()
    other.close()

    expect(chat.page.get_by_label("Username")).to_be_visible(timeout=60_000)


def test_looking_for_news_keeps_the_readers_place_and_focus(chat):
    chat.page.set_viewport_size({"width": 390, "height": 280})
    chat.get_to_the_question()
    chat.yes.focus()
    chat.page.locator("main").evaluate("main => main.scrollTo(0, 0)")

    for _ in range(2):
        chat.page.wait_for_event("response")

    expect(chat.yes).to_be_focused()
    assert chat.page.locator("main").evaluate("main => [main.scrollTop, main.scrollHeight > main.clientHeight]") == [
        0,
        True,
    ]


@pytest.mark.parametrize(
    "moment",
    [
        "before the bank is asked",
        "after the bank is asked",
        "before the event is delivered",
        "after the event is delivered",
        "after the webhook is answered",
    ],
)
def test_a_kill_during_a_refund_pays_once_and_the_chat_goes_on(chat, site, moment):
    chat.get_to_the_approval()
    approval = chat.open_call("permission")

    with fault(site, f"kill {moment}"):
        with suppress(httpx.TransportError):  # the kill may come before the response
            chat.api("POST", f"calls/{approval}/approve")
        assert site.process.wait(60) == -signal.SIGKILL
    site.start()

    expect(chat.bubbles).to_have_text([BROKEN, OFFER, QUESTION, "Yes", ASKING, ON_ITS_WAY, FOLLOW_UP], timeout=90_000)
    assert chat.is_paid_once()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_a_restart_before_the_banks_webhook_loses_nothing(chat, site, how):
    chat.get_to_the_approval()

    with fault(site, "no webhooks"):
        chat.staff("approve", "permission")
        expect(chat.status).to_have_text("Waiting for the bank.", **PATIENCE)
        site.stop(how)
    site.start()

    expect(chat.bubbles).to_have_text([BROKEN, OFFER, QUESTION, "Yes", ASKING, ON_ITS_WAY, FOLLOW_UP], timeout=90_000)
    assert chat.is_paid_once()


def test_what_is_typed_while_the_site_is_down_is_sent_once_when_it_is_back(chat, site):
    with fault(site, "kill in a reply"):
        chat.say(BROKEN)
        assert site.process.wait(60) == -signal.SIGKILL
    site.start()
    expect(chat.yes).to_be_visible(timeout=90_000)
    site.stop()

    chat.say("yes please")
    expect(chat.status).to_have_text("Reconnecting…", **PATIENCE)
    expect(chat.box).to_have_value("yes please")
    chat.box.press("End")
    chat.box.press_sequentially("And")
    site.start()

    expect(chat.bubbles).to_have_text([BROKEN, OFFER, QUESTION, "yes please", ASKING], timeout=90_000)
    expect(chat.box).to_have_value("And")
