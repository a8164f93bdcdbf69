"""In Chromium, the console keeps what an operator entered, whole, and shows what became of each action."""

import re

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import call
from tests.support.shared_site import refresh

pytestmark = [pytest.mark.programs, pytest.mark.full]

NOTES = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Order 7 is late."}
# One white pixel.
PICTURE = {"name": "parcel.gif", "mimeType": "image/gif", "buffer": b"GIF87a\1\0\1\0\x80\0\0\xff\xff\xff\0\0\0,"}
PICTURE["buffer"] += b"\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def press(page, name):
    """With the keyboard, since a second click on one spot would count as a double click."""
    page.get_by_role("button", name=name, exact=True).press("Enter")


def log_in_again(page, button):
    page.context.clear_cookies(name="sessionid")
    press(page, button)
    page.get_by_label("Username").fill("ops")
    page.get_by_label("Password").fill("ops")
    press(page, "Log in")


def messages(page):
    return page.locator("#lay-messages")


def files_of(shared, page):
    session = re.search(r"session/([\w-]+)/change", page.url)[1]
    return shared.python(f"[file.name for file in Turn.objects.filter(session='{session}').last().attachments.all()]")


def hold_actions(page):
    """Return the list that each action's request is put in, for the test to let through."""
    held = []
    page.route("**/session/act/**", lambda route: held.append(route))
    return held


@pytest.mark.parametrize("interruption", ["reload", "login", "back and forward"])
def test_a_failure_that_was_typed_comes_back_as_a_failure(shared, tab, interruption):
    job = shared.job(session := shared.start(call("build", value="b")))
    tab.goto(f"session/{session}/change/")
    tab.get_by_role("link", name="Resolve").click()
    tab.get_by_label("Outcome").select_option("It failed")
    tab.get_by_label("Result or error").fill('{"disk": "full"}')
    tab.get_by_label("It is").select_option("JSON")

    if interruption == "login":
        log_in_again(tab, "Resolve")
    elif interruption == "reload":
        tab.reload()
    else:
        tab.go_back()
        tab.go_forward()
    expect(tab.get_by_label("Result or error")).to_have_value('{"disk": "full"}')
    press(tab, "Resolve")

    shared.turn_when(session, "completed")
    assert shared.model.requests[-1].results == ['The call failed: {"disk": "full"}']
    assert shared.python(f"TerminalEvent.objects.get(call='{job['call']}').output") == {"disk": "full"}


def test_a_draft_is_dropped_whole_when_it_is_discarded_or_no_longer_fits(shared, tab):
    asked = shared.python("(asked := parked_call('question', question='Which?', choices=['Red', 'Blue'])).pk")
    tab.goto(f"session/act/answer/?id={asked}")
    tab.get_by_label("Blue").check()
    tab.reload()
    expect(tab.get_by_label("Blue")).to_be_checked()
    press(tab, "Discard it")
    tab.reload()
    expect(tab.locator(".lay-form :checked")).to_have_count(0)

    tab.get_by_label("Blue").check()
    shared.python("Call.objects.filter(pk=asked.pk).update(choices=['Red', 'Green', 'Blue'])")
    tab.reload()

    expect(tab.locator(".lay-form :checked")).to_have_count(0)
    expect(tab.get_by_text("What you had entered is back")).to_be_hidden()


def test_one_user_does_not_get_anothers_draft(shared, tab):
    approval = shared.python("parked_call('permission').pk")
    tab.goto(f"session/act/deny/?id={approval}")
    tab.get_by_label("Reason").fill("Between us.")

    cookie = shared.python("cookie_of(user_with('deny_call'))")
    tab.context.add_cookies([{"name": "sessionid", "value": cookie, "url": shared.url}])
    tab.reload()

    expect(tab.get_by_label("Reason")).to_have_value("")


def test_changed_arguments_that_were_not_sent_are_only_offered(shared, tab):
    shared.call_when(session := shared.start(call("refund", value="500")), "pending")
    tab.goto(f"session/{session}/change/")
    tab.get_by_role("link", name="Change and approve").press("Enter")
    tab.get_by_label("Arguments").fill('{"value": "99999"}')

    tab.get_by_role("link", name="Go back").press("Enter")
    tab.get_by_role("link", name="Change and approve").press("Enter")

    expect(tab.get_by_label("Arguments")).to_have_value('{\n  "value": "500"\n}')
    press(tab, "Bring that draft back")
    expect(tab.get_by_label("Arguments")).to_have_value('{"value": "99999"}')


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_picture_is_asked_for_again_after_bad_metadata(shared, tab, is_wanted):
    tab.goto("session/add/")
    tab.get_by_label("Prompt").fill("What is this?")
    tab.get_by_label("Attachments").set_input_files(PICTURE)
    tab.get_by_label("Metadata").fill("{tenant}")
    press(tab, "Start a session")
    expect(tab.get_by_text("This is not JSON")).to_be_visible()

    tab.get_by_label("Metadata").fill('{"tenant": "acme"}')
    tab.get_by_label("Metadata").press("Enter")

    expect(tab.get_by_text("Choose them again: parcel.gif")).to_be_visible()
    expect(tab.get_by_label("Attachments")).to_be_focused()
    if is_wanted:
        tab.get_by_label("Attachments").set_input_files(PICTURE)
        expect(tab.get_by_text("Choose them again")).to_be_hidden()
    press(tab, "Start a session" if is_wanted else "Go on without them")
    tab.wait_for_url("**/change/")
    assert files_of(shared, tab) == ["parcel.gif"] * is_wanted


def test_a_prompts_file_is_asked_for_again_after_a_reload_and_a_login(shared, tab):
    tab.goto(f"session/{shared.start('Hello.')}/change/")
    tab.get_by_label("Send a prompt").fill("Read this.")
    tab.get_by_label("Attachments").set_input_files(NOTES)

    tab.reload()
    expect(tab.get_by_text("Choose them again: notes.txt")).to_be_visible()
    tab.get_by_label("Attachments").set_input_files(NOTES)
    log_in_again(tab, "Send")

    expect(tab.get_by_text("Choose them again: notes.txt")).to_be_visible()
    expect(tab.get_by_label("Prompt")).to_have_value("Read this.")
    tab.get_by_label("Attachments").set_input_files(NOTES)
    press(tab, "Send")
    expect(tab.get_by_role("heading", name="Turn 2")).to_be_visible()
    assert (files_of(shared, tab), tab.get_by_text("Choose them again").is_visible()) == (["notes.txt"], False)


def test_a_prompt_may_be_files_alone(shared, tab):
    tab.goto("session/add/")
    tab.get_by_label("Attachments").set_input_files(NOTES)
    press(tab, "Start a session")
    expect(tab.get_by_role("link", name="notes.txt")).to_be_visible()

    tab.get_by_label("Attachments").set_input_files(PICTURE)
    press(tab, "Send")

    expect(tab.get_by_role("link", name="parcel.gif")).to_be_visible()


@pytest.mark.parametrize(("is_taken", "message"), [(False, "Approved refund"), (True, "(denied by ana)")])
def test_an_actions_message_is_shown_though_the_page_refreshes_meanwhile(shared, tab, is_taken, message):
    session = shared.python("(approval := parked_call('permission', 'refund')).session_id")
    tab.goto(f"session/{session}/change/")
    held = hold_actions(tab)
    with tab.expect_request("**/act/approve/**"):
        press(tab, "Approve")

    if is_taken:
        shared.python("engine.deny(approval, actor='ana')")
    refresh(tab)
    held[0].continue_()

    expect(messages(tab)).to_contain_text(message)


def test_an_open_list_of_events_does_not_use_up_an_actions_message(shared, tab):
    session = shared.python("parked_call('permission').session_id")
    tab.goto(f"session/{session}/change/")
    held = hold_actions(tab)
    with tab.expect_request("**/act/approve/**"):
        press(tab, "Approve")
    refresh(tab)
    answer = held[0].fetch(max_redirects=0)  # which leaves the message for the next page

    tab.get_by_text("Raw events").click()
    expect(tab.get_by_text("This turn has no events")).to_be_visible()
    held[0].fulfill(status=302, headers={"location": answer.headers["location"]})

    expect(messages(tab)).to_contain_text("Approved build")


def test_two_actions_under_way_each_show_their_message(shared, tab):
    session = shared.python("parked_call('permission', 'second', parked_call('permission', 'first').turn).session_id")
    tab.goto(f"session/{session}/change/")
    held = hold_actions(tab)

    for button in tab.get_by_role("button", name="Approve").all():
        button.press("Enter")
    refresh(tab)
    tab.route("**/session/act/**", lambda route: route.continue_())
    for route in held:
        route.continue_()

    expect(messages(tab)).to_contain_text(re.compile("Approved first.*Approved second", re.DOTALL))


def test_an_action_that_gets_no_answer_says_so_until_it_is_read(shared, tab):
    session = shared.python("parked_call('permission').session_id")
    tab.goto(f"session/{session}/change/")
    tab.route("**/session/act/**", lambda route: route.abort())

    press(tab, "Approve")
    expect(messages(tab)).to_contain_text("“Approve” got no proper answer.")
    refresh(tab)

    expect(messages(tab)).to_contain_text("Check whether it took effect")


def test_resolving_a_sub_agents_call_says_first_that_its_child_is_cancelled(shared, tab):
    parent, child = shared.python("[(turn := child_turn()).session.parent_id, turn.session_id]")
    tab.goto(f"session/{parent}/change/")

    tab.get_by_role("link", name="Resolve").press("Enter")
    expect(tab.get_by_text("This also cancels its child session")).to_be_visible()
    press(tab, "Resolve")

    expect(messages(tab)).to_contain_text("Resolved scout")
    tab.goto(f"session/{child}/change/")
    expect(tab.locator(".lay-why")).to_contain_text("A parent session's call was resolved by ops.")


@pytest.mark.parametrize(("address", "length"), [("pendingcall/?q={call}", 600), ("session/{session}/change/", 2000)])
def test_arguments_that_are_cut_are_shown_whole_before_they_are_approved(shared, tab, address, length):
    approval, session = shared.python(f"""
        approval = parked_call('permission', 'refund', arguments={{'note': 'fine ' * {length // 5}, 'cents': 999999}})
        approval.pk, approval.session_id
    """)
    tab.goto(address.format(call=approval, session=session))
    expect(tab.get_by_text("999999")).to_have_count(0)

    tab.locator(f"#approve-{approval}").press("Enter")

    expect(tab.get_by_text('"cents": 999999')).to_be_visible()
    assert shared.python("fresh(approval).status") == "pending"
    press(tab, "Approve")
    expect(messages(tab)).to_contain_text("Approved refund")


@pytest.mark.parametrize("action", ["Approve", "Deny"])
def test_an_open_page_still_acts_after_a_login_in_another_tab(shared, tab, action):
    approval = shared.python("str(parked_call('permission', 'refund').pk)")
    tab.goto(f"pendingcall/{approval}/change/")
    if action == "Deny":
        tab.get_by_role("link", name="Deny").click()
        tab.get_by_label("Reason").fill("Too much.")
    tab.context.clear_cookies(name="sessionid")
    (other := tab.context.new_page()).goto("./")
    other.get_by_label("Username").fill("ops")
    other.get_by_label("Password").fill("ops")
    press(other, "Log in")
    expect(other.get_by_role("button", name="Log out")).to_be_visible()
    other.close()

    press(tab, action)

    expect(messages(tab)).to_contain_text({"Approve": "Approved", "Deny": "Denied"}[action])


def test_an_answer_that_a_colleague_was_ahead_of_is_shown(shared, tab):
    question = shared.python("str(parked_call('question', question='Which?').pk)")
    tab.goto(f"session/act/answer/?id={question}")
    tab.locator(".lay-form textarea").fill("The <long> way round.")
    shared.api.post(f"calls/{question}/answer", json={"answer": "Quickly."}).raise_for_status()

    press(tab, "Answer")

    expect(messages(tab)).to_contain_text("Nothing was changed")
    expect(tab.locator(".lay-unused")).to_have_text("The <long> way round.")
