"""Finding what is wrong in a real browser: the Overview's causes, filters, dates and search."""

import re
import uuid
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import Fail
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

PRELUDE = "from datetime import timedelta; from django.utils import timezone; from tests.support.rows import *\n"
ROWS = "#result_list tbody tr"


def python(site, code):
    return site.manage("shell", "-v0", "-c", PRELUDE + code).strip()


def fail(site, status, message):
    site.turn_when(session := site.start(Fail(status, message)), "failed")
    return session


def search(page, address, term):
    page.goto(address)
    page.locator("input[name=q]").fill(term)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_each_cause_is_one_row_that_opens_its_own_failures(site, page):
    causes = {"invalid x-api-key": (401, 1), "Your credit balance is too low": (400, 5), "is not valid": (400, 13)}
    for words, (status, count) in causes.items():
        for _ in range(count):
            fail(site, status, f"req_{uuid.uuid4().hex}: {words}")

    for words, (_, count) in causes.items():
        page.goto("./")
        expect(page.get_by_role("link", name="Turns failed")).to_have_count(3)
        row = page.locator("#lay-concerns li", has_text=words)
        expect(row).to_contain_text(re.compile(rf"failed\s*{count} turns? of worker failed"))
        row.get_by_role("link").click()
        expect(page.locator(ROWS)).to_contain_text([words] * count)
        expect(page.locator(ROWS)).to_have_count(count)


def test_each_filter_of_remote_agents_holds_what_it_says(site, page):
    python(
        site,
        "from sessions_app.models import Peer\n"
        "Peer.objects.create(name='well', protocol_name='eve', protocol=1)\n"
        "Peer.objects.create(name='picky', refusal='401')\n"
        "Peer.objects.create(name='down', failure='503', failing_since=timezone.now(), failed_at=timezone.now())",
    )
    page.goto("peer/")

    for label, name in [("Negotiated", "well"), ("Refused", "picky"), ("Unreachable", "down")]:
        page.locator("#changelist-filter").get_by_role("link", name=label).click()
        expect(page.locator(f"{ROWS} th")).to_have_text([name])


def test_a_date_shows_its_year_when_that_is_not_this_one(site, page):
    year = page.evaluate("new Date().getFullYear()")
    deadlines = [datetime(each, 7, 3, tzinfo=UTC).isoformat() for each in (year, year + 1)]
    python(site, f"for each in {deadlines}: parked_call(deadline=each, kind='tool', state='unknown')")

    page.goto("pendingcall/")

    expect(page.locator(f"{ROWS} time")).to_have_text(["3 Jul, 09:00:00", f"3 Jul {year + 1}, 09:00:00"])


def test_a_line_of_the_log_opens_its_turn(site, page):
    session, _ = fail(site, 401, "No."), fail(site, 401, "No.")
    line = eventually(lambda: next((each for each in site.log.splitlines() if f"session={session}" in each), None))

    search(page, "./", f"session={session}")
    expect(page).to_have_url(re.compile(f"session/{session}/change/$"))
    search(page, "session/", line)
    expect(page).to_have_url(re.compile(f"session/{session}/change/"))
    expect(page.locator(".lay-marked h2")).to_have_text("Turn 1")


def test_words_and_a_files_name_open_the_turn_that_matched(site, page):
    python(
        site,
        "from sessions_app import engine; from sessions_app.agents import Attachment\n"
        "session = ended_turn().session\n"
        "for number in range(2, 25):\n"
        "    files = [Attachment('invoice-2041.txt', b'Due.', 'text/plain')] * (number == 14)\n"
        "    engine.send_prompt(session, 'The marmalade?' if number == 7 else 'The rest?', attachments=files)\n"
        "engine.cancel(session)",
    )

    for term, number in [("the marmalade", 7), ("invoice-2041.txt", 14)]:
        for address in ("./", "turn/"):
            search(page, address, term)
            page.locator(f"{ROWS} th a").click()
            expect(page.locator(".lay-marked h2")).to_have_text(f"Turn {number}")
            expect(page.locator(".lay-marked")).to_be_in_viewport()


def test_words_of_the_reason_find_a_rejected_event(site, page):
    url = python(site, "print(parked_call().callback_url)")
    for body in ("{", "[]"):
        assert site.http.post(url, content=body, headers={"Content-Type": "application/json"}).status_code == 400

    search(page, "rejectedevent/", "invalid json")

    expect(page.locator(f"{ROWS} .field-preview")).to_have_text(["{"])


def test_on_a_phone_what_needs_attention_comes_first(site, page):
    fail(site, 401, "No.")
    page.goto("./")
    concern, tile = page.locator("#lay-concerns li").first, page.locator(".lay-tile").first
    assert tile.bounding_box()["y"] < concern.bounding_box()["y"]

    page.set_viewport_size({"width": 390, "height": 664})

    expect(concern.get_by_role("link", name="Turns failed")).to_be_in_viewport(ratio=1)
    assert concern.bounding_box()["y"] < tile.bounding_box()["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
