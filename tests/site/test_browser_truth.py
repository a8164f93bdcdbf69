"""In Chromium, what the console says of deadlines, actions and a model's text is true."""

import re
from threading import Event

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import Typing, call

pytestmark = [pytest.mark.programs, pytest.mark.full]


def follow(page, link, button):
    page.get_by_role("link", name=link).press("Enter")
    page.get_by_role("button", name=button).press("Enter")


def test_a_childs_question_gives_the_deadline_that_counts_and_extends_that_one(shared, tab):
    child, asked = shared.python("""
        asked = parked_call('question', 'ask', child_turn(), question='Which?', deadline=after(days=6, hours=1))
        above = Call.objects.filter(pk=asked.session.parent_call_id)
        above.update(deadline=after(seconds=170))
        asked.session_id, asked.pk
    """)
    tab.goto(f"session/act/extend/?id={asked}&next=/admin/sessions_app/session/{child}/change/")
    expect(tab.get_by_text("However far you extend it, it is cancelled in 2 min")).to_be_visible()
    tab.get_by_label("Extend by").select_option("30 days")
    tab.get_by_role("button", name="Extend").press("Enter")
    expect(tab.locator(".lay-why")).to_contain_text("It is cancelled in 2 min, when a parent session's call times out.")

    follow(tab, "Extend parent call", "Extend")
    expect(tab.locator(".lay-why")).to_contain_text("It is cancelled in 1 d, when")

    shared.python("above.update(deadline=timezone.now())")
    expect(tab.locator(".lay-why")).to_contain_text(re.compile("was cancelled .* A parent session's call timed out."))


def test_run_again_on_a_hook_that_was_just_retried_says_what_happened(shared, tab):
    hook = shared.python("(hook := failing_hook(ended_turn())).pk")
    tab.route(
        "**/hook/",
        lambda route: route.abort() if route.request.headers.get("hx-trigger") == "lay-poll" else route.continue_(),
    )
    tab.goto("hook/")
    shared.python("Hook.objects.filter(pk=hook.pk).update(attempts=4, due_at=after(seconds=290))")

    tab.locator(f"#retry-hook-{hook}").click()

    expect(tab.locator("#lay-messages")).to_contain_text("It has failed 4 times. It runs in 4 min.")


def test_change_and_approve_with_nothing_changed_says_approved(shared, tab):
    shared.call_when(session := shared.start(call("refund", value="500")), "pending")
    tab.goto(f"session/{session}/change/")

    follow(tab, "Change and approve", "Change and approve")

    expect(tab.locator("#lay-messages")).to_have_text(re.compile(r"^\s*Approved refund"))
    expect(tab.get_by_text("ops: Approved refund")).to_be_visible()


def test_run_again_on_a_command_names_the_operator(shared, tab):
    command, session = shared.python("[(row := parked_call('command', 'bash', state='unknown')).pk, row.session_id]")
    tab.goto(f"session/{session}/change/")

    follow(tab, "Run again", "Run again")

    expect(tab.locator(f"#call-{command}")).to_contain_text("by ops")


def test_one_who_may_only_resolve_opens_the_call_and_resolves_it(shared):
    job = shared.python("parked_call(arguments={'branch': 'main'}).pk")

    with shared.window("resolve_call") as tab:
        assert tab.goto(f"pendingcall/{job}/change/").status == 200
        expect(tab.get_by_text('"branch": "main"')).to_be_visible()
        follow(tab, "Resolve", "Resolve")

        expect(tab.locator("#lay-messages")).to_contain_text("Resolved build")
        expect(tab.get_by_text("It has already ended (succeeded by user-")).to_be_visible()


def test_a_page_whose_row_is_deleted_does_not_blame_the_server(shared, tab):
    tab.goto(f"session/{shared.python('(turn := ended_turn()).session_id')}/change/")

    shared.python("turn.session.delete()")

    expect(tab.get_by_text("has been deleted, or you may no longer see it")).to_be_visible()
    expect(tab.get_by_text("The server does not answer")).to_be_hidden()


LOG_STREAMS = """window.EventSource = class extends EventSource {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => console.debug(JSON.parse(data).type));
  }
};"""


def test_the_writing_box_does_not_repeat_finished_text(shared, tab):
    may_start, is_asked_again, may_answer = Event(), Event(), Event()

    def remark(request):
        may_start.wait(120)
        return ["Let me look.", call("look", value="a")]

    def answer(request):
        is_asked_again.set()
        may_answer.wait(120)
        return Typing(0.15, " ".join(f"word{number}" for number in range(40)))

    tab.route("**/live/**", lambda route: route.fulfill(status=204))  # as when a tool ends between two updates
    tab.add_init_script(LOG_STREAMS)
    # What is stored before the stream's snapshot is in that, and never comes to the box.
    with tab.expect_console_message(lambda message: message.text == "MESSAGES_SNAPSHOT"):
        tab.goto(f"session/{shared.start(remark, answer)}/change/")
    may_start.set()
    expect(tab.locator(".lay-draft")).to_contain_text("Let me look.")
    assert is_asked_again.wait(60)
    tab.unroute("**/live/**")

    expect(tab.locator(".lay-call")).to_contain_text("succeeded")
    expect(tab.get_by_text("Let me look.").filter(visible=True)).to_have_count(1)
    may_answer.set()
    expect(tab.locator(".lay-draft").filter(visible=True)).to_contain_text("word0 word1")
