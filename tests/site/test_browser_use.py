"""What a real hand does to the console: double clicks, ticks, selections, a phone and a login that expires."""

import re

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import call

pytestmark = [pytest.mark.programs, pytest.mark.full]

PHONE = {"width": 390, "height": 800}
PRELUDE = "from datetime import timedelta; from django.utils import timezone; from tests.support.rows import *\n"


@pytest.fixture
def python(site):
    """Runs code on the site's database, with the makers of rows, and returns what it printed."""
    return lambda code: site.manage("shell", "-v0", "-c", PRELUDE + code).strip()


def double_click(page, target, milliseconds):
    target.hover()
    page.wait_for_timeout(900)  # or the first click would count as the second of the last double click
    for _ in range(2):
        page.mouse.down()
        page.mouse.up()
        page.wait_for_timeout(milliseconds)
    page.wait_for_load_state()


def waiting_refunds(site, count):
    sessions = [site.start(call("refund", value=str(number))) for number in range(count)]
    return [site.call_when(session, "pending")["id"] for session in sessions]


def test_a_double_click_on_approve_is_one_decision(site, page):
    waiting_refunds(site, 5)

    for left, milliseconds in [(4, 50), (3, 250), (2, 450), (1, 1200)]:
        page.goto("pendingcall/")
        double_click(page, page.get_by_role("button", name="Approve", exact=True).first, milliseconds)

        expect(page.get_by_text(re.compile("^Approved refund"))).to_be_visible()
        assert len(site.api.get("calls?kind=permission&state=pending").json()["results"]) == left


@pytest.mark.parametrize("milliseconds", [50, 350])
def test_a_double_click_extends_once_and_sends_again_once(page, python, milliseconds):
    job = python("print(parked_call().pk); outbound(ended_turn())")
    python("OutboundCallback.objects.update(state='refused')")

    page.goto(f"pendingcall/{job}/change/")
    page.get_by_role("link", name="Extend").click()
    double_click(page, page.get_by_role("button", name="Extend"), milliseconds)
    page.wait_for_url(f"**/pendingcall/{job}/change/")
    page.goto("outboundcallback/")
    double_click(page, page.get_by_role("button", name="Send again", exact=True), milliseconds)

    expect(page.get_by_text("Queued another attempt")).to_be_visible()
    days = "round((Call.objects.get().deadline - timezone.now()) / timedelta(days=1))"
    assert python(f"print({days}, LogEntry.objects.count())") == "3 2"


def test_no_row_moves_under_the_pointer_and_ticks_are_kept(site, page):
    oldest, _, newest = waiting_refunds(site, 3)
    page.goto("pendingcall/")
    buttons = [page.locator(f"#approve-{each}") for each in (oldest, newest)]
    lower, upper = sorted(buttons, key=lambda button: -button.bounding_box()["y"])
    tick = page.locator("tr", has=lower).get_by_role("checkbox")
    tick.check()
    lower.hover()
    place = lower.bounding_box()

    site.api.post(f"calls/{upper.get_attribute('id').removeprefix('approve-')}/deny").raise_for_status()
    (new,) = waiting_refunds(site, 1)

    expect(page.locator(f"#approve-{new}")).to_be_visible()
    assert (lower.bounding_box(), tick.is_checked(), page.locator(".lay-gone").count()) == (place, True, 1)

    tick.uncheck()
    page.get_by_role("heading", level=1).click()
    expect(page.locator(".lay-gone")).to_have_count(0)


def test_a_finished_session_shows_a_new_turn_and_keeps_what_is_selected(site, page, model):
    session = site.start("First answer.")
    site.turn_when(session, "completed")
    page.goto(f"session/{session}/change/")
    page.get_by_text("First answer.").select_text()

    site.api.post(f"sessions/{session}/turns", json={"prompt": model.script("Second answer.")})

    expect(page.get_by_text("does not update while text is selected")).to_be_visible()
    assert page.evaluate("getSelection().toString().trim()") == "First answer."
    page.evaluate("getSelection().empty()")
    expect(page.get_by_text("Second answer.")).to_be_visible()


def test_what_is_typed_outlives_a_login_that_expires(site, page):
    session = site.start("Done.")
    page.goto(f"session/{session}/change/")
    page.get_by_label("Send a prompt").fill("a long thought")

    page.context.clear_cookies(name="sessionid")
    expect(page.get_by_text("Your login has expired")).to_be_visible()
    page.get_by_role("button", name="Send").click()
    page.get_by_label("Username").fill("ops")
    page.get_by_label("Password").fill("ops")
    page.get_by_role("button", name="Log in").click()

    expect(page.get_by_label("Prompt")).to_have_value("a long thought")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("heading", name="Turn 2")).to_be_visible()
    expect(page.get_by_label("Send a prompt")).to_have_value("")


def test_on_a_phone_a_long_session_opens_at_its_newest_turn_with_a_way_to_any(page, python):
    session = python(
        "session = ended_turn().session; print(session.pk)\n"
        "for n in range(2, 61): session.turns.create(number=n, state='completed', prompt='Go. ' * 90, "
        "output='Done.', ended_at=timezone.now())"
    )
    page.set_viewport_size(PHONE)

    page.goto(f"session/{session}/change/")
    expect(page.get_by_role("heading", name="Turn 60")).to_be_in_viewport()
    page.get_by_label("Turn", exact=True).last.fill("17")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Turn 17")).to_be_in_viewport()
    page.get_by_label("Send a prompt").fill("More.")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("heading", name="Turn 61")).to_be_in_viewport()


def test_on_a_phone_code_keeps_its_indent_and_a_long_answer_opens_in_place(site, page):
    code = f"if paid:\n    ship({'parcel, ' * 20})"
    session = site.start(f"## Plan\n```\n{code}\n```\n{'Then wait. ' * 700}\n\n**The end.**")
    site.turn_when(session, "completed")
    page.set_viewport_size(PHONE)
    page.goto(address := f"session/{session}/change/")

    block = page.locator("pre").first
    assert (block.inner_text().strip(), block.evaluate("pre => getComputedStyle(pre).whiteSpace")) == (code, "pre")
    page.get_by_text("Show all").click()
    expect(page.locator("strong", has_text="The end.")).to_be_visible()
    site.api.post(f"sessions/{session}/turns", json={"prompt": "More."})
    expect(page.get_by_role("heading", name="Turn 2")).to_be_visible()
    assert (page.locator("strong", has_text="The end.").is_visible(), page.url.endswith(address)) == (True, True)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_long_tool_name_leaves_the_buttons_in_view_and_attempts_fit_a_phone(page, python):
    callback = python(
        "parked_call('permission', 'refund_' + 'x' * 53, arguments={'why': 'y' * 200})\n"
        "callback = outbound(ended_turn()); print(callback.pk)\n"
        "callback.tries.create(dialect='envelope', answer='ConnectError: connection refused by the receiver')"
    )
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto("pendingcall/")
    buttons = page.locator("#result_list .lay-button").all()
    assert len(buttons) >= 3
    for button in buttons:
        expect(button).to_be_in_viewport(ratio=1)

    page.set_viewport_size(PHONE)
    page.goto(f"outboundcallback/{callback}/change/")
    lines_of_each_word = """table => [...table.querySelectorAll("th, td")].flatMap((cell) => {
        const text = (cell.querySelector("time") ?? cell).firstChild;
        return [...text.data.matchAll(/\\w+/g)].map(({0: word, index}) => {
            const range = new Range();
            range.setStart(text, index);
            range.setEnd(text, index + word.length);
            return range.getClientRects().length;
        });
    })"""
    assert max(page.locator(".lay-attempts").evaluate(lines_of_each_word)) == 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_api_reference_is_linked_and_tells_of_tokens_and_callbacks(page):
    page.get_by_role("link", name="API", exact=True).click()

    expect(page.get_by_text("manage.py drf_create_token")).to_be_visible()
    expect(page.get_by_text("/eve/v1/callback/{token}/result")).to_be_visible()


def test_metadata_filters_add_up(page, python):
    python(
        "for n in (1, 2): Session.objects.filter(pk=ended_turn().session_id).update(metadata={'a': 1, 'b': n})\n"
        "from sessions_app.engine.log import add_session\n"
        "for session in Session.objects.all(): add_session(session)"
    )
    page.goto("session/")

    for text, count in [("b=2", 1), ("a=1", 1), ("c=1", 0)]:
        page.get_by_label("Metadata, as key=value").fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name=f"{text} ✕")).to_be_visible()
        assert page.locator("#result_list tbody tr").count() == count
