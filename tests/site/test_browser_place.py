"""In Chromium, the console opens on what waits, and then keeps the reader's place."""

import pytest
from playwright.sync_api import expect

from tests.support.shared_site import refresh

pytestmark = [pytest.mark.programs, pytest.mark.full]

TEN_TURNS = """
    session = ended_turn().session
    ended = dict(state='completed', prompt='Go. ' * 200, output='Done.', ended_at=timezone.now())
    turns = [session.turns.create(number=number, **ended) for number in range(2, 11)]
    session.pk
"""
LONG_TEXT = "\n\n".join(f"Paragraph {number} has **some** words." for number in range(400))


def top_of(locator):
    return locator.bounding_box()["y"]


@pytest.mark.parametrize("block", ["pre", "table"])
def test_a_block_that_is_scrolled_sideways_stays_so(shared, tab, block):
    wide = f"```\n{'code ' * 200}\n```\n\n|{'column|' * 80}\n|{'-|' * 80}\n\n"
    session = shared.python(f"""
        Turn.objects.filter(pk=(turn := ended_turn()).pk).update(output={wide * 2!r})
        turn.session_id
    """)
    tab.goto(f"session/{session}/change/")
    blocks = tab.locator(f".lay-markdown {block}")
    blocks.last.evaluate("block => block.scrollTo(300, 0)")

    refresh(tab)

    assert blocks.evaluate_all("blocks => blocks.map((block) => block.scrollLeft)") == [0, 300]


def test_a_wide_list_and_a_long_tree_stay_where_they_were_scrolled(shared, tab):
    session = shared.python("""
        top = parked_call().turn
        children = [child_turn(top) for _ in range(20)]
        top.session_id
    """)
    tab.set_viewport_size({"width": 780, "height": 600})

    for address, block in [("pendingcall/", ".results"), (f"session/{session}/change/", ".lay-tree")]:
        tab.goto(address)
        place = "block => block.scrollLeft + block.scrollTop"
        tab.locator(block).evaluate("block => block.scrollTo(20, 20)")
        assert tab.locator(block).evaluate(place) == 20
        refresh(tab)
        assert tab.locator(block).evaluate(place) == 20


def test_the_reader_of_turn_4_stays_there_when_an_11th_starts(shared, tab):
    tab.goto(f"session/{shared.python(TEN_TURNS)}/change/")
    fourth = tab.get_by_role("heading", name="Turn 4")
    fourth.evaluate("heading => heading.scrollIntoView()")
    place = top_of(fourth)

    shared.python("session.turns.create(number=11, prompt='More.').number")

    expect(tab.get_by_role("heading", name="Turn 11")).to_be_attached()
    expect(fourth).to_be_in_viewport()
    assert top_of(fourth) == pytest.approx(place, abs=1)


def test_a_session_opens_on_what_waits_though_a_later_turn_is_queued(shared, tab):
    session = shared.python(TEN_TURNS)
    shared.python("""
        Turn.objects.filter(pk=turns[-1].pk).update(state='parked', ended_at=None, output=None, prompt='Go.\\n' * 60)
        parked_call('permission', 'refund', turns[-1])
        session.turns.create(number=11, prompt='More.').number
    """)

    tab.goto(f"session/{session}/change/")
    expect(tab.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_role("heading", name="Turn 11")).to_be_attached()

    tab.goto(f"session/{session}/change/?turn=11")
    tab.get_by_role("link", name="Show turn 10").click()
    expect(tab.get_by_role("heading", name="Turn 10")).to_be_in_viewport()


@pytest.mark.parametrize("kind", ["remark", "answer"])
@pytest.mark.parametrize(("block", "lines_below"), [("start", 80), ("center", 80), ("center", 1)])
def test_show_all_gives_the_rest_formatted_and_in_place(shared, tab, kind, block, lines_below):
    session = shared.python(f"""
        turn, text = ended_turn(), {LONG_TEXT!r}
        from tests.support.events import add_event
        data = dict(content=text if {kind == "remark"} else 'Short.', toolRequests=[dict(name='look')])
        add_event(turn, 'assistant.message', data)
        Turn.objects.filter(pk=turn.pk).update(output=text if {kind == "answer"} else 'Short.')
        turn.session.turns.create(number=2, prompt='More.\\n' * {lines_below})
        turn.session_id
    """)
    tab.goto(f"session/{session}/change/")
    more = tab.get_by_text("Show all")
    more.evaluate("(link, block) => link.scrollIntoView({ block })", block)
    read = tab.get_by_text("Paragraph 50 has").filter(visible=True)
    place, held = top_of(read), []
    tab.route("**/value/**", lambda route: held.append(route))

    with tab.expect_request("**/value/**"):
        more.click()
    refresh(tab)  # while the rest is on its way
    held[0].continue_()

    expect(tab.locator("p", has_text="Paragraph 399").locator("strong")).to_be_visible()
    assert (top_of(read), tab.get_by_text("toolRequests").count()) == (pytest.approx(place, abs=2), 0)
    refresh(tab)
    assert top_of(read) == pytest.approx(place, abs=2)
    tab.get_by_role("button", name="Show less").click()
    expect(more).to_be_in_viewport()
    expect(tab.get_by_text("Paragraph 399")).to_have_count(0)


SEVEN_APPROVALS = "[str(parked_call('permission', '{0}').pk) for _ in range(7)]"


@pytest.mark.parametrize("has_touch", [False, True])
def test_no_approval_takes_the_place_of_the_one_that_is_being_read(shared, tab, has_touch):
    calls = shared.python(SEVEN_APPROVALS.format(name := f"read_{has_touch}"))
    options = {"viewport": {"width": 390, "height": 800}, "has_touch": has_touch, "is_mobile": has_touch}
    with tab.context.browser.new_context(storage_state=tab.context.storage_state(), **options) as context:
        (phone := context.new_page()).goto(f"{shared.url}/admin/sessions_app/pendingcall/?tool={name}")
        row = phone.locator("tr", has_text=calls[1 if has_touch else 3][:8])
        if not has_touch:
            row.evaluate("row => row.scrollIntoView()")
        place = top_of(row)

        shared.api.post(f"calls/{calls[0]}/deny").raise_for_status()

        expect(phone.locator(".lay-gone")).to_have_count(1)
        assert top_of(row) == pytest.approx(place, abs=1)


def test_going_back_never_ticks_another_row(shared, tab):
    calls = shared.python(SEVEN_APPROVALS.format("ticked"))
    tab.goto("pendingcall/?tool=ticked")
    tab.locator(f"#lay-tick-{calls[1]}").check()
    tab.locator("#bulk-approve").click()
    expect(tab.get_by_role("link", name="Go back")).to_be_visible()
    shared.api.post(f"calls/{calls[0]}/deny").raise_for_status()

    tab.go_back()
    refresh(tab)

    assert tab.locator("[name=_selected_action]:checked").evaluate_all("all => all.map((box) => box.value)") in (
        [],
        [calls[1]],
    )


def test_go_back_returns_to_the_place_in_the_list(shared, tab):
    calls = shared.python(SEVEN_APPROVALS.format("left"))
    tab.set_viewport_size({"width": 390, "height": 600})
    tab.goto("pendingcall/?tool=left")
    (row := tab.locator("tr", has_text=calls[5][:8])).get_by_role("link", name="Deny").click()

    tab.get_by_role("link", name="Go back").press("Enter")

    expect(row).to_be_in_viewport()
